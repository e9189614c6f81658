package compare_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/text/compare"
	"github.com/sandq/sandq/jobs"
)

// fromStrictest lists the comparisons so that each accepts all that the one before does.
var fromStrictest = []jobs.Comparison{jobs.CompareExact, jobs.CompareLines, jobs.CompareTokens, jobs.CompareFloats}

func TestEachComparisonAcceptsWhatItSays(t *testing.T) {
	const none = 4
	for _, c := range []struct {
		expected, got string
		acceptedFrom  int
	}{
		{"1 2", "1 2", 0},
		{"1 2", "1 2 \r\n\n", 1},
		{"1\r\n2\r\n", "1\n2", 1},
		{"1 2", "1\n2\n", 2},
		{"1", " 1", 2},
		{"1\n2", "1\n\n2", 2},
		{"0.5 x", "0.5000004 x", 3},
		{"2000000.0", "2000001", 3},
		{"3", "3.0", 3},
		{"0.5", "0.500002", none},
		{"2000000", "2000001", none},
		{"1e999", "2e999", none},
		{"1.0", "nan", none},
		{"16.0", "0x1p4", none},
		{"1 2", "1 2 3", none},
		{"0.0", "", none},
		{"yes", "YES", none},
	} {
		for rank, how := range fromStrictest {
			assert.Equal(t, rank >= c.acceptedFrom, compare.Matches(how, 0, c.expected, c.got), "%s: %q, %q", how, c.expected, c.got)
		}
	}
	assert.True(t, compare.Matches(jobs.CompareFloats, 0.01, "0.5", "0.509"))
}

func FuzzLooserComparisonsAcceptMore(f *testing.F) {
	f.Add("1 2\n", "1 2 \r\n")
	f.Fuzz(func(t *testing.T, expected, got string) {
		accepted := false
		for _, how := range fromStrictest {
			matches := compare.Matches(how, 0, expected, got)
			require.True(t, matches || !accepted, how)
			accepted = matches
		}
	})
}
