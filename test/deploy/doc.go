// Package deploy tests the image, docker-compose.yml and the files under deploy
// with the programs that read them. The Helm chart's tests are in deploy/helm.
package deploy
