package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
)

// PrintTable writes aligned columns to Stdout under a tab-separated header. A
// cell that could disturb the terminal is quoted, and an empty one is a dash.
func PrintTable[T any](app *App, rows []T, header string, cells func(T) []any) error {
	table := tabwriter.NewWriter(app.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, header)
	for _, row := range rows {
		var texts []string
		for _, cell := range cells(row) {
			text := cmp.Or(fmt.Sprint(cell), "-")
			if strings.ContainsFunc(text, func(char rune) bool { return !strconv.IsPrint(char) }) {
				text = strconv.Quote(text)
			}
			texts = append(texts, text)
		}
		_, _ = fmt.Fprintln(table, strings.Join(texts, "\t"))
	}
	return table.Flush()
}
