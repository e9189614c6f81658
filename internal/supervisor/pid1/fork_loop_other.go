//go:build linux && !amd64

package main

// forkLoop is empty, so the zygote runs its loop in Python.
func forkLoop() string { return "" }
