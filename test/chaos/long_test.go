//go:build chaos

package chaos

const defaultJobs, defaultCycles = 10_000, 5
