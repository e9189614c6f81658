//go:build !chaos

package chaos

// Each fault strikes once in a cycle.
const totalJobs, cycles = 240, 1
