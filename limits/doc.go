// Package limits holds the quantities that bound a job: sizes, durations,
// container budgets, the fixed ceilings on input, and the bounded output buffer.
package limits
