package format

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zlib"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	liveCodeBenchSeconds limits.Seconds = 6
	// mostUnpacked bounds one problem's private tests.
	mostUnpacked = limits.GiB
)

// liveCodeBenchPrelude is one line, so that a sample's line numbers move by one only.
var liveCodeBenchPrelude = func() string {
	const modules = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
	var prelude string
	for module := range strings.FieldsSeq(modules + " builtins typing") {
		prelude += "from " + module + " import *; "
	}
	return prelude + "import " + strings.ReplaceAll(modules, " ", ", ") +
		`; sys.setrecursionlimit(50000); getattr(sys, "set_int_max_str_digits", int)(50000)` + "\n"
}()

type liveCase struct {
	Input, Output *string
	TestType      string
}

func readLiveCodeBench(fields *dataset.Fields, p *Problem) {
	p.Format, p.Language, p.Timeout, p.Room = "LiveCodeBench", python, liveCodeBenchSeconds, roomyMemory
	var metadata struct{ FuncName string }
	nested(fields, &metadata, "metadata")
	cases := &judge.Cases{
		Function: metadata.FuncName, Compare: jobs.CompareLiveCodeBench, Prelude: func(string) string { return liveCodeBenchPrelude },
	}
	for _, name := range []string{"public_test_cases", "private_test_cases"} {
		list, err := liveCases(fields.Raw(name))
		for i := 0; i < len(list) && err == nil; i++ {
			var test jobs.Test
			if test, err = list[i].test(cases.Function != ""); err != nil {
				err = fmt.Errorf("case %d: %w", i+1, err)
			}
			cases.List = append(cases.List, test)
		}
		if err != nil {
			fields.Failf("%s: %w", name, err)
		}
	}
	p.setCases(fields, cases)
	p.readLimits(fields)
}

func (c *liveCase) test(called bool) (jobs.Test, error) {
	switch {
	case c.Input == nil || c.Output == nil:
		return jobs.Test{}, errors.New("needs input and output")
	case called:
		arguments, argumentsErr := argumentLines(*c.Input)
		expected, err := value(*c.Output)
		return jobs.Test{Args: arguments, Expected: expected}, cmp.Or(argumentsErr, err)
	case strings.EqualFold(c.TestType, "functional"):
		return jobs.Test{}, errors.New("is functional, but metadata has no func_name")
	default:
		return jobs.Test{Stdin: *c.Input, ExpectedStdout: *c.Output}, nil
	}
}

func liveCases(written []byte) (list []liveCase, err error) {
	if text, isText := dataset.Text(written); isText {
		if text = strings.TrimSpace(text); text == "" || text[0] == '[' {
			written = []byte(text)
		} else if written, err = unpack(text); err != nil {
			return nil, err
		}
	}
	if len(written) > 0 && json.Unmarshal(written, &list, dataset.Lenient) != nil {
		return nil, errors.New("is not a JSON list of input, output and testtype")
	}
	return list, nil
}

// unpack reads base64 of zlib of a pickled string. It never unpickles, which
// would run the file's code: it takes the string's bytes, and refuses all else.
func unpack(text string) ([]byte, error) {
	stream, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	if err != nil {
		return nil, fmt.Errorf("is neither JSON nor base64 of zlib: %w", err)
	}
	const longestHeader = 2 + 9 + 9
	start := make([]byte, longestHeader)
	n, _ := io.ReadFull(stream, start)
	header, size, isString := pickledString(start[:n])
	if !isString {
		return nil, errors.New("is a pickle of something other than a string, and sandq never unpickles")
	} else if size > uint64(mostUnpacked) {
		return nil, fmt.Errorf("unpacks to more than the limit of %v", mostUnpacked)
	}
	const longestEnding = 16 // memoize, another frame, stop
	data, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start[header:n]), stream), int64(size)+longestEnding))
	if extra := len(data) - int(size); err != nil || extra < 1 || extra == longestEnding || data[len(data)-1] != '.' {
		return nil, errors.New("is cut short, or holds more than one string")
	}
	return data[:size], nil
}

// pickledString finds where a pickle's first value starts and how long it is, if it is a string.
func pickledString(start []byte) (header int, size uint64, isString bool) {
	const protocol, frame = 0x80, 0x95
	if len(start) < 3 || start[0] != protocol {
		return 0, 0, false
	}
	if header = 2; start[header] == frame {
		header += 9
	}
	if header >= len(start) {
		return 0, 0, false
	}
	width := map[byte]int{0x8c: 1, 0x58: 4, 0x8d: 8}[start[header]]
	if header++; width == 0 || header+width > len(start) {
		return 0, 0, false
	}
	var length [8]byte
	copy(length[:], start[header:header+width])
	return header + width, binary.LittleEndian.Uint64(length[:]), true
}
