package service

import "strings"

var globEscaper = strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]", "{", "[{]", "}", "[}]", `\`, `[\\]`)

// LiteralGlob matches only the given path.
func LiteralGlob(name string) string { return globEscaper.Replace(name) }
