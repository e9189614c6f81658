// Package chaos runs real worker processes while everything around them fails.
// The build tag chaos makes the run long, and -seed picks another one.
package chaos
