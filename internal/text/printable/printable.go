// Package printable keeps text that others wrote from controlling a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Name is the name itself, or its quoted form if any of it cannot be seen.
func Name(name string) string {
	if Text(name) != name || strings.ContainsAny(name, "\n\t") {
		return strconv.Quote(name)
	}
	return name
}

// Text writes each character that cannot be seen as an escape, but keeps lines and tabs.
func Text(text string) string {
	var shown strings.Builder
	for _, character := range text {
		if unicode.IsGraphic(character) || character == '\n' || character == '\t' {
			shown.WriteRune(character)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(character), "'"))
		}
	}
	return shown.String()
}
