package swebench

import (
	"regexp"
	"strings"
)

// dots stand between a test's name, or its docstring, and its result.
const dots = " ... "

// interruptedPass matches a test whose "ok" follows one of Django's own messages, whatever came between.
var interruptedPass = []*regexp.Regexp{
	regexp.MustCompile(`(?m)^(.*?)\s\.\.\.\sTesting against Django installed in (?s:.*?) silenced\)\.\nok$`),
	regexp.MustCompile(`(?m)^(.*?)\s\.\.\.\sInternal Server Error: /.*/\nok$`),
	regexp.MustCompile(`(?m)^(.*?)\s\.\.\.\sSystem check identified no issues \(0 silenced\)\nok$`),
}

func parseDjango(log string) Statuses {
	found, running, anyStarted := Statuses{}, "", false
	for line := range strings.SplitSeq(log, "\n") {
		line = strings.TrimSpace(line)
		if name, _, starts := strings.Cut(line, dots); starts {
			running, anyStarted = name, true
		}
		noteDjangoLine(found, line)
		if anyStarted && strings.HasPrefix(line, "ok") { // the test printed something first
			found[running] = passed
		}
	}
	for _, pattern := range interruptedPass {
		for _, match := range pattern.FindAllStringSubmatch(log, -1) {
			found[match[1]] = passed
		}
	}
	return found
}

// noteDjangoLine takes what a line says by itself. A later finding replaces an earlier one.
func noteDjangoLine(found Statuses, line string) {
	// Two tests never get their names and results on a line of their own.
	const version, migration = "--version is equivalent to version", "Applying sites.0002_alter_domain_unique..."
	if strings.Contains(line, version) {
		found[version] = passed
	}
	for _, result := range []string{"ok", "OK", " OK"} {
		if name, ends := strings.CutSuffix(line, dots+result); ends {
			if strings.HasPrefix(name, migration+"test_no_migrations") {
				name = name[len(migration):]
			}
			found[name] = passed
		}
	}
	if name, _, isSkipped := strings.Cut(line, dots+"skipped"); isSkipped {
		found[name] = skipped
	}
	for _, result := range [][2]string{{"FAIL", failed}, {"ERROR", errored}} {
		word, status := result[0], result[1]
		if name, _, _ := strings.Cut(line, dots+word); strings.HasSuffix(line, dots+word) {
			found[name] = status
		}
		if !strings.HasPrefix(line, word+":") {
			continue
		}
		if heading := strings.Fields(line); len(heading) > 1 {
			found[heading[1]] = status
		}
	}
}
