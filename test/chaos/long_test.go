//go:build chaos

package chaos

const defaultJobs, defaultCycles = 100_000, 5
