// Package cluster tests the Helm chart on a real Kubernetes. Its tests have the tag "cluster", and run on the node
// that cluster.sh starts: see make test-cluster. That node's programs are a module of their own, in programs.
package cluster
