package format

import (
	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/limits"
)

const bigCodeBenchSeconds limits.Seconds = 240

func isBigCodeBench(fields *dataset.Fields) bool {
	return fields.Has("test") && fields.Has("code_prompt", "complete_prompt")
}

func readBigCodeBench(fields *dataset.Fields, p *Problem) {
	p.Format, p.Language, p.Timeout, p.Room = "BigCodeBench", python, bigCodeBenchSeconds, roomyMemory
	p.Prompt, p.Entry = fields.Text("complete_prompt", "code_prompt"), fields.Text("entry_point")
	p.addCanonical(fields)
	// The set's "calibrated" score: a sample need not repeat the prompt's imports and constants.
	stub, tests := fields.Text("code_prompt"), fields.Text("test")
	if stub != "" {
		stub += "\n    pass\n"
	}
	p.Needs = p.Prompt + "\n" + tests + "\n" + string(fields.Raw("libs"))
	program := &judge.Program{Language: python, Classes: []string{"TestCases"}, Join: func(code judge.Code) string {
		return source.Prepend(stub, code.Text) + "\n" + tests
	}}
	if p.Tests = program; len(p.References) > 0 {
		program.Reference = &p.References[0]
	}
	p.readLimits(fields)
}
