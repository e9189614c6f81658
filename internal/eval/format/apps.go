package format

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// appsSeconds is for every problem. TACO's own time_limit is the contest's, which its judge ignores.
	appsSeconds   limits.Seconds = 4
	appsTolerance float64        = 1e-5
)

const appsPrelude = "import sys, time, itertools, collections, math, fractions, random, heapq; " +
	"from itertools import accumulate, product, permutations, combinations; " +
	"from collections import Counter, OrderedDict, deque, defaultdict, ChainMap; from functools import lru_cache; " +
	"from math import sqrt, sin, cos, tan, ceil, fabs, floor, gcd, exp, log, log2; from typing import List, Tuple; from heapq import *\n"

func readAPPS(fields *dataset.Fields, p *Problem) {
	p.Format, p.Timeout, p.Room = "APPS", appsSeconds, roomyMemory
	if fields.Peek("skill_types", "raw_tags") != nil {
		p.Format = "TACO"
	}
	var tests struct {
		Inputs, Outputs []jsontext.Value
		FnName          string
	}
	var solutions []string
	nested(fields, &tests, "input_output")
	nested(fields, &solutions, "solutions")
	p.addReferences(python, solutions...)
	if len(tests.Inputs) != len(tests.Outputs) {
		fields.Failf("input_output has %d inputs and %d outputs", len(tests.Inputs), len(tests.Outputs))
		return
	}
	cases, read := &judge.Cases{Function: tests.FnName, Prelude: preludeOfAPPS}, appsCall
	if tests.FnName == "" {
		cases.Compare, cases.Tolerance, read = jobs.CompareFloats, appsTolerance, appsStdin
	}
	for i := range tests.Inputs {
		test, err := read(tests.Inputs[i], tests.Outputs[i])
		if err != nil {
			fields.Failf("input_output: case %d: %w", i+1, err)
			return
		}
		cases.List = append(cases.List, test)
	}
	p.setCases(fields, cases)
}

func preludeOfAPPS(code string) string {
	if source.HasFuture(code) { // which must come first, and marks a program that stands alone
		return ""
	}
	return withNumpy(appsPrelude, code)
}

func appsStdin(input, output jsontext.Value) (jobs.Test, error) {
	stdin, inputErr := joinedLines(input)
	expected, err := joinedLines(output)
	return jobs.Test{Stdin: stdin, ExpectedStdout: expected}, cmp.Or(inputErr, err)
}

// joinedLines reads a text, or a list of its lines.
func joinedLines(written jsontext.Value) (string, error) {
	list := []jsontext.Value{written}
	if written.Kind() == '[' {
		_ = json.Unmarshal(written.Clone(), &list, dataset.Lenient) // it has been parsed once
	}
	lines := make([]string, len(list))
	for i, line := range list {
		var isText bool
		if lines[i], isText = dataset.Text(line); line.Kind() == '0' {
			lines[i] = string(line)
		} else if !isText {
			return "", errors.New("with no fn_name, an input or output is a text or a list of lines")
		}
	}
	return strings.Join(lines, "\n"), nil
}

func appsCall(input, output jsontext.Value) (test jobs.Test, err error) {
	if lines, isText := dataset.Text(input); isText { // as verl has them
		if text, isText := dataset.Text(output); isText {
			output = []byte(text)
		}
		if test.Args, err = argumentLines(lines); err != nil {
			return test, err
		}
		input = []byte(test.Args)
	}
	var arguments, elements []jsontext.Value
	if input.Kind() != '[' || json.Unmarshal(input, &arguments, dataset.Lenient) != nil {
		return test, errors.New("with fn_name, an input is a list of arguments")
	}
	written := make([]string, len(arguments))
	for i := range arguments {
		written[i] = string(arguments[i])
	}
	if len(written) > 0 {
		written[0] = withIntegerKeys(arguments[0])
	}
	if test.Args, err = value("[" + strings.Join(written, ",") + "]"); err != nil {
		return test, err
	}
	test.Expected, err = value(string(output))
	if json.Unmarshal([]byte(test.Expected), &elements, dataset.Lenient) == nil && len(elements) > 0 {
		test.AlsoAccepted = &[]jobs.Value{jobs.Value(elements[0])} // many outputs are wrapped in a list
	}
	return test, err
}

var integer = regexp.MustCompile(`^-?(0|[1-9]\d*)$`)

// withIntegerKeys restores the keys of a dict that JSON made strings of.
func withIntegerKeys(argument jsontext.Value) string {
	object, err := dataset.Parse(argument)
	if err != nil {
		return string(argument)
	}
	pairs := make([]string, len(object.Members))
	for i, member := range object.Members {
		if !integer.MatchString(member.Name) {
			return string(argument)
		}
		pairs[i] = "[" + member.Name + "," + string(member.Value) + "]"
	}
	return `{"$dict":[` + strings.Join(pairs, ",") + "]}"
}
