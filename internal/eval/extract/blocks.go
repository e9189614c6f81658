package extract

import (
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/language"
)

// block is a piece of a reply that may be code.
type block struct {
	// language is from the fence, and may be empty.
	language, code string
}

var (
	reasoningEnd   = regexp.MustCompile(`(?mi)</(think|thinking|thought|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>`)
	reasoningStart = regexp.MustCompile(`(?i)^\s*(<(think|thinking|thought|reasoning)>|\[THINK\])`)
	answerTag      = regexp.MustCompile(`(?mi)^[ \t]*(</?(answer|code|solution)>|\[/?PYTHON\])|</(answer|code|solution)>\s*\z`)

	// A fence may follow a list's marker or a sentence, or end a line of code.
	opening = regexp.MustCompile("^([ \t]*)(?:.*?[:.*>-] *)?(`{3,}|~{3,})[ \t]*\\{?\\.?([\\w+#-]*)[^`]*$")
	fence   = regexp.MustCompile("(?m)^[ \t]*(```|~~~)")
)

// Fenced reports whether a text has Markdown's code fences.
func Fenced(text string) bool { return strings.Contains(text, "```") && fence.MatchString(text) }

// answerOf leaves out the reasoning, whose drafts are not the answer.
func answerOf(reply string) string {
	reply = strings.ReplaceAll(strings.TrimPrefix(reply, "\uFEFF"), "\r\n", "\n")
	if ends := reasoningEnd.FindAllStringIndex(reply, -1); ends != nil {
		reply = reply[ends[len(ends)-1][1]:]
	} else if reasoningStart.MatchString(reply) {
		return "" // it never stopped thinking
	}
	return answerTag.ReplaceAllString(reply, "")
}

// blocksOf returns the fenced blocks. The last may lack its closing fence, and
// the first its opening one, which was then the end of the model's prompt.
func blocksOf(answer string) (blocks []block) {
	var before, inside strings.Builder
	var indent, mark, name string
	closeBlock := func() {
		if strings.TrimSpace(inside.String()) != "" {
			blocks = append(blocks, block{language.Canonical(name), inside.String()})
		}
		inside.Reset()
		mark = ""
	}
	fences := 0
	for line := range strings.Lines(answer) {
		trimmed := strings.TrimSpace(line)
		if mark != "" {
			code, closes := strings.CutSuffix(strings.TrimRight(line, " \t\n"), mark)
			// Deeper than a fence may be, it is an example in a docstring.
			if nestedFence := strings.HasPrefix(trimmed, mark) && strings.HasPrefix(line, indent+"    "); !closes || nestedFence {
				inside.WriteString(strings.TrimPrefix(line, indent))
				continue
			}
			if code = strings.TrimRight(code, mark[:1]); strings.TrimSpace(code) != "" {
				inside.WriteString(strings.TrimPrefix(code, indent) + "\n")
			}
			closeBlock()
			continue
		}
		var parts []string
		if strings.Contains(line, "```") || strings.HasPrefix(trimmed, "~~~") {
			parts = opening.FindStringSubmatch(strings.TrimRight(line, "\n"))
		}
		if parts == nil {
			before.WriteString(line)
			continue
		}
		if fences++; fences == 1 && trimmed == "```" && startsAsCode(before.String()) {
			blocks = append(blocks, block{code: before.String()})
			continue
		}
		indent, mark, name = parts[1], parts[2], parts[3]
	}
	closeBlock()
	return blocks
}

var codeStart = regexp.MustCompile(`^\n*([ \t]+\S|(import|def|class|using|package|use|fn|func|function|const|public) |from \S+ import|#include|[\w, ]+ = )`)

func startsAsCode(text string) bool { return codeStart.MatchString(text) }

var (
	firstCodeLine = regexp.MustCompile(
		`(?m)^(import \S|from \S+ import |(async )?def \w+\(|class \w+.*[:{]|@\w|#include|package \w+$|use \w+::|(pub )?fn \w|func \w|function \w|const \w+ =)`)
	// proseLine starts with a capital and several plain words, or is Markdown's.
	proseLine = regexp.MustCompile("^(\\*\\*\\w|[A-Z][a-z']*[,:]?( [\\w'`,-]+){2}[^=;{]*$|[A-Z][a-z ]+:$|\\d\\. |- \\w)")
)

// withoutProse takes the code from an answer that has no fences.
func withoutProse(answer string, mask func(string) string) string {
	first, _, _ := strings.Cut(strings.TrimLeft(answer, " \n"), "\n")
	if start := firstCodeLine.FindStringIndex(answer); start != nil && (proseLine.MatchString(first) || strings.HasSuffix(first, "!")) {
		answer = answer[start[0]:]
	}
	end := 0
	for line := range strings.Lines(mask(answer)) {
		if proseLine.MatchString(strings.TrimRight(line, " \n")) && !strings.HasSuffix(strings.TrimSpace(line), ")") {
			break
		}
		end += len(line)
	}
	return answer[:end]
}
