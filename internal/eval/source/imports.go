package source

import (
	"path"
	"regexp"
	"strings"
)

var futureImport = regexp.MustCompile(`(?m)^from[ \t]+__future__[ \t]+import[ \t]*(\([^)]*\)|[^\n;]*);?`)

// HasFuture reports whether Python code imports from __future__.
func HasFuture(code string) bool {
	return strings.Contains(code, "__future__") && futureImport.MatchString(Mask(code, "python"))
}

// Prepend puts Python code before a program, but after the program's imports
// from __future__, which must come first.
func Prepend(before, program string) string {
	if before == "" || !HasFuture(program) {
		return before + program
	}
	var first, rest strings.Builder
	from := 0
	for _, at := range futureImport.FindAllStringIndex(Mask(program, "python"), -1) {
		first.WriteString(program[at[0]:at[1]] + "\n")
		rest.WriteString(program[from:at[0]] + "pass;")
		from = at[1]
	}
	return first.String() + before + rest.String() + program[from:]
}

var (
	goHeader = regexp.MustCompile(`(?m)^package +\w+;?|^import\s*\([^)]*\)|^import +[^(\n][^\n]*`)
	goImport = regexp.MustCompile(`(?:([\w.]+) +)?"([^"\n]+)"`)
)

// GoImports takes the package clause and the imports out of Go code. It returns
// each import as it is written: a quoted path, perhaps after a name.
func GoImports(code string) (imports []string, rest string) {
	from := 0
	for _, at := range goHeader.FindAllStringIndex(Mask(code, "go"), -1) {
		imports = append(imports, goImport.FindAllString(strings.TrimPrefix(code[at[0]:at[1]], "import"), -1)...)
		rest += code[from:at[0]]
		from = at[1]
	}
	return imports, rest + code[from:]
}

// GoFile makes package main of a body and those imports that it uses, since Go refuses any other.
func GoFile(imports []string, body string) string {
	masked, seen := Mask(body, "go"), map[string]bool{}
	var used []string
	for _, written := range imports {
		parts := goImport.FindStringSubmatch(written)
		name := parts[1]
		if name == "" {
			name = path.Base(strings.TrimSuffix(parts[2], "/v2"))
		}
		if name == "." || (!seen[name] && mentions(masked, name+".")) {
			used, seen[name] = append(used, written), true
		}
	}
	return "package main; import (" + strings.Join(used, "; ") + ")\n" + body
}

// mentions reports whether the text occurs at the start of a word that follows no dot.
func mentions(masked, text string) bool {
	for from := 0; ; from++ {
		at := strings.Index(masked[from:], text)
		if at < 0 {
			return false
		}
		if from += at; from == 0 || (!isWord(masked[from-1]) && masked[from-1] != '.') {
			return true
		}
	}
}

// Mentions reports whether masked code has the name as a whole word.
func Mentions(masked, name string) bool {
	for word := range strings.FieldsFuncSeq(masked, func(r rune) bool { return r < 0x80 && !isWord(byte(r)) }) {
		if word == name {
			return true
		}
	}
	return false
}

func isWord(char byte) bool {
	return char == '_' || ('0' <= char && char <= '9') || ('a' <= char|0x20 && char|0x20 <= 'z')
}
