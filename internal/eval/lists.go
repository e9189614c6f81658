package eval

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/dataset"
)

// listFields name the lists of programs that harnesses write, and one program of each.
var listFields = [][2]string{
	{"code_list", "code"},         // LiveCodeBench
	{"completions", "completion"}, // MultiPL-E
	{"generations", "generation"}, {"output_list", "output"}, {"responses", "response"},
	{"output", "code"}, // TACO
	{"submissions", "code"},
	{"inferences", "completion"}, // AceCode
}

// rowsOf yields a row for each program of a record: the record itself, unless it lists them.
func rowsOf(record jsontext.Value, field string) iter.Seq[jsontext.Value] {
	alone := slices.Values([]jsontext.Value{record})
	fields, err := dataset.Parse(record)
	if err != nil {
		return alone
	}
	if predictions := keyedPredictions(fields); predictions != nil {
		return predictions
	}
	if field == "" && hasPatch(fields) {
		return alone
	}
	candidates := listFields
	if field != "" {
		candidates = [][2]string{{field, field}}
	} else if slices.ContainsFunc(codeFields, func(name string) bool { return fields.Peek(name).Kind() == '"' }) {
		return alone
	}
	if tasks, err := dataset.Parse(fields.Peek("eval")); err == nil && fields.Peek("task_id") == nil {
		return evalPlusResults(tasks)
	}
	for _, names := range candidates {
		if _, isChat := textOrReply(fields.Peek(names[0])); !isChat {
			if programs := elements(fields.Peek(names[0])); len(programs) > 0 {
				return expand(fields, names[0], names[1], programs)
			}
		}
	}
	return alone
}

func elements(list jsontext.Value) []jsontext.Value { return slices.Collect(dataset.Each(list)) }

// expand gives each program the record's other members, and its own element of
// each list that runs beside the programs.
func expand(fields *dataset.Fields, list, single string, programs []jsontext.Value) iter.Seq[jsontext.Value] {
	var shared [][]byte
	var beside [][]jsontext.Value
	var besideNames []string
	for _, member := range fields.Members {
		name, isList := strings.CutSuffix(member.Name, "_list")
		switch {
		case member.Is(list, single, "index", "tests", "validator"): // the last two are a problem's
		case (isList || member.Is("metadata")) && len(elements(member.Value)) == len(programs):
			beside, besideNames = append(beside, elements(member.Value)), append(besideNames, name)
		default:
			shared = append(shared, slices.Concat(member.Key, []byte(":"), member.Value))
		}
	}
	return func(yield func(jsontext.Value) bool) {
		for i, program := range programs {
			members := append(slices.Clone(shared), member("index", strconv.AppendInt(nil, int64(i), 10)))
			for j, name := range besideNames {
				members = append(members, member(name, beside[j][i]))
			}
			if !yield(object(append(members, membersOf(program, single)...))) {
				return
			}
		}
	}
}

// evalPlusResults reads the samples of the results file that EvalPlus writes.
func evalPlusResults(tasks *dataset.Fields) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		for _, task := range tasks.Members {
			samples := elements(task.Value)
			if len(samples) == 0 {
				samples = []jsontext.Value{[]byte("null")} // which has no program, and says so
			}
			for _, sample := range samples {
				members := membersOf(sample, "solution")
				if fields, err := dataset.Parse(sample); err != nil || fields.Peek("task_id") == nil {
					members = slices.Insert(members, 0, member("task_id", task.Key))
				}
				if !yield(object(members)) {
					return
				}
			}
		}
	}
}

// membersOf returns an object's members, or any other value under the name.
func membersOf(value jsontext.Value, name string) (members [][]byte) {
	fields, err := dataset.Parse(value)
	if err != nil {
		return [][]byte{member(name, value)}
	}
	for _, m := range fields.Members {
		members = append(members, slices.Concat(m.Key, []byte(":"), m.Value))
	}
	return members
}

func member(name string, value []byte) []byte {
	key, _ := jsontext.AppendQuote(nil, name) // it replaces what is not UTF-8
	return slices.Concat(key, []byte(":"), value)
}

func object(members [][]byte) jsontext.Value {
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
