package eval

import (
	"cmp"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/sandq/sandq/internal/text/records"
)

// Problems is a problem file, held in memory.
type Problems struct {
	inOrder []*problem
	byID    map[string]*problem
	// byNumber finds MBPP's tasks, which go by both 12 and "Mbpp/12".
	byNumber map[string]*problem
	// unusable describes each record that no sample can be scored against.
	unusable []string
}

// ReadProblems fails only if the file cannot be read or has no usable problem.
func ReadProblems(path string, stdin io.Reader) (*Problems, error) {
	problems := &Problems{byID: map[string]*problem{}, byNumber: map[string]*problem{}}
	usable := false
	for record, err := range records.File(path, stdin) {
		if err != nil {
			return nil, err
		}
		p := problems.add(record)
		if p.err != nil {
			problems.unusable = append(problems.unusable, fmt.Sprintf("line %d: %v", record.Line, p.err))
		}
		usable = usable || p.err == nil
	}
	switch {
	case usable:
		return problems, nil
	case len(problems.unusable) > 0:
		return nil, fmt.Errorf("%s has no usable problem; %s", path, problems.unusable[0])
	default:
		return nil, fmt.Errorf("%s is empty", path)
	}
}

func (ps *Problems) add(record records.Record) *problem {
	var fields problemFields
	_, decodeErr := decode(record, &fields)
	id, idErr := taskID(fields.TaskID)
	p := &problem{id: id, writtenID: fields.TaskID, line: record.Line, err: cmp.Or(decodeErr, idErr)}
	if p.err == nil {
		p.err = p.read(&fields)
	}
	if earlier := ps.byID[id]; earlier != nil {
		if p.line = earlier.line; !reflect.DeepEqual(p, earlier) {
			earlier.err = fmt.Errorf("lines %d and %d give task %.100q two meanings", earlier.line, record.Line, id)
		}
		return earlier
	}
	ps.inOrder = append(ps.inOrder, p)
	if idErr == nil {
		ps.byID[id] = p
	}
	if p.mbpp {
		ps.byNumber[mbppNumber(id)] = p
	}
	return p
}

func (ps *Problems) find(id string) *problem {
	return cmp.Or(ps.byID[id], ps.byNumber[mbppNumber(id)])
}

func mbppNumber(id string) string { return strings.TrimPrefix(strings.ToLower(id), "mbpp/") }
