//go:build linux

package main

import (
	"fmt"
	"html"
	"os"
	"strings"

	"github.com/sandq/sandq/bench/internal/figures"
)

// row is one figure, measured once a round.
type row struct {
	name    string
	measure func() (float64, error)
	// usesSpares says that the worker has containers to replace afterwards.
	usesSpares bool
	values     []float64
	// against is the baseline; atLeast or atMost is the target for the ratio to it.
	against         *row
	atLeast, atMost float64
}

// interleave measures every row in each round, so that a machine's drift hits all alike.
func (b *bench) interleave(rows []*row) error {
	if err := b.settle(); err != nil {
		return err
	}
	for round := range b.Rounds {
		for _, r := range rows {
			value, err := r.measure()
			if err == nil && r.usesSpares {
				err = b.settle()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			r.values = append(r.values, value)
			fmt.Fprintf(os.Stderr, "round %d: %s: %s\n", round+1, r.name, figures.Format(value))
		}
	}
	return nil
}

func printRows(title, unit string, rows []*row) {
	fmt.Printf("\n| %s | %s | Ratio | Target |\n|---|---:|---:|---|\n", title, unit)
	for _, r := range rows {
		ratio, target := "1", ""
		if r.against != nil {
			ratios := make([]float64, len(r.values))
			for round, value := range r.values {
				ratios[round] = value / r.against.values[round]
			}
			ratio, target = figures.Spread(ratios), r.verdict(figures.Percentile(ratios, 50))
		}
		fmt.Printf("| %s | %s | %s | %s |\n", r.name, figures.Spread(r.values), ratio, target)
	}
}

func (r *row) verdict(ratio float64) string {
	switch {
	case r.atLeast > 0:
		return fmt.Sprintf("≥ %v: %s", r.atLeast, figures.Outcome(ratio >= r.atLeast))
	case r.atMost > 0:
		return fmt.Sprintf("≤ %v: %s", r.atMost, figures.Outcome(ratio <= r.atMost))
	}
	return ""
}

func writeChart(path, title string, rows []*row) error {
	const labelWidth, barWidth, rowHeight, top = 210, 420, 30, 44
	largest := 0.0
	for _, r := range rows {
		largest = max(largest, figures.Percentile(r.values, 50))
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="14">
<rect width="100%%" height="100%%" fill="white"/><text x="12" y="26" font-weight="bold">%s</text>
`, top+rowHeight*len(rows)+8, html.EscapeString(title))
	for i, r := range rows {
		value, y, colour := figures.Percentile(r.values, 50), top+i*rowHeight, "#9aa5b1"
		if strings.HasPrefix(r.name, "sandq") {
			colour = "#2563eb"
		}
		width := barWidth * value / largest
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="20" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s</text>
`, labelWidth-8, y+15, html.EscapeString(strings.ReplaceAll(r.name, "`", "")), labelWidth, y, width, colour, labelWidth+width+6, figures.Format(value))
	}
	return os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o600)
}
