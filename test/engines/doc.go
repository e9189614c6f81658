// Package engines checks that a sandbox means the same on whichever engine
// DOCKER_HOST names. make test-engines runs it on each, in a virtual machine.
package engines
