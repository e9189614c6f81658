// Package images holds the Dockerfiles that "sandq eval" and "sandq serve" build. It is not a promised API.
package images

import "embed"

// Benchmarks has NAME/Dockerfile for each image that is a benchmark's runtime.
//
//go:embed contests/Dockerfile languages/Dockerfile rewards/Dockerfile
var Benchmarks embed.FS
