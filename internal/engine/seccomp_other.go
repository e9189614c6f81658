//go:build !linux

package engine

// machineProfile is empty, since the package that has Docker's profile builds it only on Linux.
func machineProfile(bool) string { return "" }
