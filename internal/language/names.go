// Package language holds what sandq knows of programming languages beyond the table in package
// sandbox: their aliases, how to adapt a program's commands to its code, and how to compile faster.
package language

import "strings"

var aliases = map[string]string{
	"py": "python", "py3": "python", "python3": "python", "python 3": "python",
	"c++": "cpp", "cxx": "cpp", "cc": "cpp", "g++": "cpp", "c++17": "cpp", "cpp17": "cpp", "gcc": "c",
	"js": "javascript", "node": "javascript", "nodejs": "javascript", "node.js": "javascript", "ts": "typescript",
	"golang": "go", "rs": "rust", "rb": "ruby", "pl": "perl", "shell": "bash",
}

// Canonical is the built-in name for a language's usual name, in any letter
// case. A name that it does not know comes back in lower case.
func Canonical(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if usual, found := aliases[name]; found {
		return usual
	}
	return name
}
