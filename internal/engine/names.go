package engine

import (
	"fmt"
	"regexp"
	"strings"
)

// UnsafeInName matches what a container's or a folder's name must not take from a user's text.
var UnsafeInName = regexp.MustCompile(`[^a-z0-9]+`)

// Readable is as much of a user's text as is safe in a name.
func Readable(text string) string {
	return strings.Trim(UnsafeInName.ReplaceAllString(strings.ToLower(text), "-"), "-")
}

// SessionName is the name of a session's container; see [Namer].
func SessionName(session, scopeID string) string {
	return fmt.Sprintf("sandq-%.40s-%.12s", Readable(session), scopeID)
}
