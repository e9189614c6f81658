// Package figures sums up the rounds of a benchmark.
package figures

import (
	"fmt"
	"slices"
)

// Percentile is zero if there are no values.
func Percentile(values []float64, percent int) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[min(len(values)-1, len(values)*percent/100)]
}

// Median takes the upper of the two middle values of an even count.
func Median(values []float64) float64 { return Percentile(values, 50) }

// Spread is "median (least–most)".
func Spread(values []float64) string {
	return fmt.Sprintf("%s (%s–%s)", Format(Median(values)), Format(slices.Min(values)), Format(slices.Max(values)))
}

// Format keeps about three digits.
func Format(value float64) string {
	switch {
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// Outcome says whether a target was met.
func Outcome(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
