//go:build !chaos

package chaos

const defaultJobs, defaultCycles = 240, 1
