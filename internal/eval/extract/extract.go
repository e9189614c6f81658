// Package extract takes the program out of a chat model's reply.
package extract

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
)

const python = "python"

// Task is what is known of the program that was asked for.
type Task struct {
	// Language is empty if any will do.
	Language string
	// Prompt is code that the model was given, and may have continued or repeated.
	Prompt string
	// Entry is the function that the tests call; without one, the program runs as a whole.
	Entry string
}

// Program returns the reply's answer, ready for the task's tests. Its language
// is the task's or, failing that, the fence's.
func Program(reply string, task Task) judge.Code {
	answer := answerOf(reply)
	blocks := blocksOf(answer)
	if len(blocks) == 0 {
		blocks = []block{{code: withoutProse(answer, func(code string) string { return source.Mask(code, task.Language) })}}
	}
	if wanted := slices.DeleteFunc(slices.Clone(blocks), func(b block) bool { return !b.mayBeIn(task.Language) }); len(wanted) > 0 {
		blocks = wanted
	}
	if task.Entry == "" && task.Prompt == "" {
		chosen := likeliestProgram(blocks)
		if !chosen.mayBeIn(task.Language) {
			chosen.language = ""
		}
		return judge.Code{Text: chosen.code, Language: cmp.Or(task.Language, chosen.language), Whole: true}
	}
	task.Language = cmp.Or(task.Language, python)
	for i, chosen := range slices.Backward(blocks) { // a later definition corrects an earlier one
		if source.Defines(chosen.code, task.Language, task.Entry) && (i == 0 || !stub.MatchString(chosen.code)) {
			code := task.withHelpers(task.withoutExamples(chosen.code), slices.Delete(blocks, i, i+1))
			return judge.Code{Text: task.withPrompt(code), Language: task.Language, Whole: true}
		}
	}
	return task.continued(blocks[0].code)
}

var programLanguages = []string{python, "c", "cpp", "java", "go", "rust", "javascript", "typescript", "ruby", "php", "perl", "lua"}

func (b *block) mayBeIn(language string) bool {
	if language == "" { // a shell's block shows how to run the program
		return b.language == "" || slices.Contains(programLanguages, b.language)
	}
	kin := map[string]string{"sh": "bash", "shell": "bash", "c": "cpp", "typescript": "javascript"}
	return b.language == "" || cmp.Or(kin[b.language], b.language) == cmp.Or(kin[language], language)
}

var (
	readsInput   = regexp.MustCompile(`\binput\s*\(|stdin|STDIN|open\(0|\bcin\b|scanf|getchar|System\.in|Stdin|fmt\.F?[sS]can|readFileSync|\bgets\b|io\.read`)
	writesOutput = regexp.MustCompile(`[pP]rint|stdout|\bcout\b|\bputs\b|console\.log|\becho\b|\.write`)
	// stub is a function that only stands for the one above, in an example of its use.
	stub = regexp.MustCompile(`(?m)^\s*def .*:\s*(#.*\s*)*(\.\.\.|pass)[ \t]*(#.*)?(\n+\S|\s*\z)`)
)

// likeliestProgram is the last block that reads and writes, or else the last that does either.
func likeliestProgram(blocks []block) (chosen block) {
	best := -1
	for _, b := range blocks {
		score := 0
		for weight, has := range []bool{b.language != "", writesOutput.MatchString(b.code), readsInput.MatchString(b.code)} {
			if has {
				score += 1 << weight
			}
		}
		if score |= min(score>>1, 1); score >= best { // with code in it, a block needs no language
			chosen, best = b, score
		}
	}
	return chosen
}

// continued takes code that does not define the function for the rest of the prompt.
func (t *Task) continued(code string) judge.Code {
	if t.Language != python || !source.Defines(t.Prompt, python, t.Entry) {
		return judge.Code{Text: t.Prompt + code, Language: t.Language}
	}
	if body := strings.TrimLeft(code, "\n"); body != "" && body[0] != ' ' && body[0] != '\t' && !topLevel.MatchString(body) {
		code = "    " + strings.ReplaceAll(body, "\n", "\n    ")
	}
	return judge.Code{Text: t.Prompt + code, Language: python}
}

var topLevel = regexp.MustCompile(`(?m)^(def|class) `)

// withHelpers adds the other blocks that hold the code's imports and helpers.
func (t *Task) withHelpers(code string, others []block) string {
	const most = 20
	if t.Language != python {
		return code
	}
	for _, other := range slices.Backward(others[max(0, len(others)-most):]) {
		masked, defined := source.Mask(code, python), source.Names(code, python)
		needed := func(name string) bool { return !slices.Contains(defined, name) && source.Mentions(masked, name) }
		names := source.Names(other.code, python)
		if !slices.Contains(names, t.Entry) && (slices.ContainsFunc(names, needed) || onlyImports.MatchString(other.code)) {
			code = source.Prepend(t.withoutExamples(other.code)+"\n", code)
		}
	}
	return code
}

var (
	onlyImports = regexp.MustCompile(`^(\s*(import|from) [\w ,.*]+\n)+\s*$`)
	headerLine  = regexp.MustCompile(`(?m)^(#include|using namespace|import [\w.*]+;|use std::).*\n`)
	javaClass   = regexp.MustCompile(`(?m)^(?:public +)?class +(\w+)`)
)

// withPrompt gives the code what the prompt had before the function, which a reply need not repeat.
func (t *Task) withPrompt(code string) string {
	switch t.Language {
	case python:
		if strings.HasSuffix(strings.TrimSpace(source.Mask(t.Prompt, python)), ":") {
			return source.Prepend(strings.TrimRight(t.Prompt, " \n")+"\n    pass\n", code)
		} else if t.Prompt != "" {
			return source.Prepend(t.Prompt+"\n", code)
		}
	case "java":
		if class := javaClass.FindString(t.Prompt); class != "" && !javaClass.MatchString(code) {
			code = strings.Join(headerLine.FindAllString(code, -1), "") + class + " {\n" + headerLine.ReplaceAllString(code, "") + "\n}\n"
		}
		// The tests have the file's public class, or are in this one.
		code = javaClass.ReplaceAllString(code, "class $1")
		fallthrough
	case "cpp":
		return strings.Join(headerLine.FindAllString(t.Prompt, -1), "") + code
	case "php":
		if code = strings.TrimSuffix(strings.TrimSpace(code), "?>"); !strings.Contains(code, "<?php") {
			return "<?php\n" + code
		}
	}
	return code
}
