package format

import (
	"cmp"
	"math"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/internal/language/pyvalue"
	"github.com/sandq/sandq/limits"
)

const (
	// SWEBench is the format whose samples are patches, and InstanceID the field that names its rows.
	SWEBench, InstanceID = "SWE-bench", "instance_id"
	// AnyMemory is the Room of a benchmark that sets no limit.
	AnyMemory limits.Bytes = math.MaxInt64

	sweBenchSeconds limits.Seconds = 1800
)

func isSWEBench(fields *dataset.Fields) bool {
	return fields.Peek("FAIL_TO_PASS") != nil && fields.Peek("PASS_TO_PASS") != nil
}

func readSWEBench(fields *dataset.Fields, p *Problem) {
	p.Format, p.Timeout, p.Room = SWEBench, sweBenchSeconds, AnyMemory
	i := swebench.Instance{
		Image: fields.Text("image"), EvalScript: fields.Text("eval_script"),
		Patch: fields.Text("patch"), TestPatch: fields.Text("test_patch"),
	}
	fields.Nested(&i.FailToPass, "FAIL_TO_PASS", pyvalue.RespellAsValue)
	fields.Nested(&i.PassToPass, "PASS_TO_PASS", pyvalue.RespellAsValue)
	if id := dataset.Label(fields.Peek(InstanceID)); id != "" {
		i.Image = cmp.Or(i.Image, swebench.DefaultImage(id))
	}
	parser, repository := fields.Text("log_parser"), fields.Text("repo")
	i.Parser = swebench.ParserNamed(parser)
	if parser == "" {
		i.Parser = swebench.ParserOf(repository)
	}
	kind := strings.ToLower(fields.Text("eval_type"))
	i.FailOnly = kind == "fail_only"
	switch {
	case i.EvalScript == "":
		fields.Failf("it has no eval_script, as in copies of SWE-bench from before its harness's version 5; " +
			"use the current one")
	case i.Image == "":
		fields.Failf("it has neither an image nor an instance_id")
	case i.Parser == nil:
		fields.Failf("there is no log parser for %.100q; log_parser may name %s",
			cmp.Or(parser, repository), strings.Join(swebench.ParserNames(), ", "))
	case kind != "" && kind != "pass_and_fail" && !i.FailOnly:
		fields.Failf("eval_type is %.100q, not pass_and_fail or fail_only", kind)
	case len(i.FailToPass)+len(i.PassToPass) == 0:
		fields.Failf("FAIL_TO_PASS and PASS_TO_PASS name no test")
	}
	if i.Patch != "" {
		p.addReferences("", i.Patch)
	}
	p.Tests = &judge.SWEBench{Instance: i}
}
