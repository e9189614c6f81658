package eval

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/language/pyvalue"
)

// Selection says which problems count, and what to remember of each.
type Selection struct {
	Dates Dates
	// GroupBy names fields of the samples or the problems.
	GroupBy []string
	// ByFile groups the samples by their [Source] too.
	ByFile bool
}

// Problems is an index of a problem set. The problems themselves wait in a
// temporary file, and a few are kept in memory.
type Problems struct {
	Selection
	inOrder []*task
	// byID has several tasks for an id that MultiPL-E has in several languages.
	byID map[string][]*task
	// byNumber finds MBPP's tasks, which go by both 12 and "Mbpp/12".
	byNumber map[string][]*task
	// byRow and byContent find the tasks of layouts that need no id.
	byRow     map[string]*task
	byContent map[content][]*task
	// runtime is all that the problems need of an image.
	runtime format.Runtime
	// caveats has the tasks of each caveat.
	caveats map[string]*names
	// unusable describes each record that no sample can be scored against.
	unusable []string
	// formats and unused count the problems of each format, and with each field that was not applied.
	formats, unused names
	rows            int
	// patched is true if any task is.
	patched bool

	records spool
	cache   *cache[*task, *format.Problem]
	// loading keeps two goroutines from each holding a copy of a large problem.
	loading sync.Mutex
}

// task is what the index has of a problem.
type task struct {
	id string
	// writtenID is the id as its file has it, a number or a string.
	writtenID []byte
	// idIsContent is true if the row has no field that is only an id, so that its number finds it too.
	idIsContent bool
	// language is set if the id alone may not tell the task from others.
	language string
	line     int
	place    string
	record   span
	// err is why the task's samples cannot be scored.
	err error
	// excluded is true if the selection leaves it out.
	excluded   bool
	references int
	// computed is true if its expected values come from its reference solution.
	computed bool
	// runsReference is true if its reference solution runs before any sample, for that reason or as a check.
	runsReference bool
	// patched is true if its samples are patches, as in SWE-bench.
	patched bool
	// labels has its value for each field of GroupBy.
	labels []string
}

// ReadProblems fails only if the files cannot be read or have no usable problem.
// The caller closes the result.
func ReadProblems(paths []string, stdin io.Reader, selection Selection) (*Problems, error) {
	ps := &Problems{
		Selection: selection, byID: map[string][]*task{}, byNumber: map[string][]*task{}, byRow: map[string]*task{},
		byContent: map[content][]*task{}, caveats: map[string]*names{}, cache: newCache[*task, *format.Problem](),
	}
	for record, err := range dataset.Read(stdin, paths...) {
		if err == nil {
			err = ps.add(&record)
		}
		if err != nil {
			ps.Close()
			return nil, err
		}
	}
	if slices.ContainsFunc(ps.inOrder, func(t *task) bool { return t.err == nil }) {
		return ps, nil
	}
	ps.Close()
	switch name := strings.Join(paths, ", "); {
	case len(ps.unusable) > 0:
		return nil, fmt.Errorf("%s has no usable problem; %s", name, ps.unusable[0])
	case ps.rows > 0:
		return nil, fmt.Errorf("%s has no problem within the dates", name)
	default:
		return nil, fmt.Errorf("%s is empty", name)
	}
}

// Close removes the temporary file.
func (ps *Problems) Close() { ps.records.close() }

// Formats names the formats that were found.
func (ps *Problems) Formats() []string { return append([]string{}, ps.formats.first...) }

// Image names the folder of images/ that has the problems' runtime, or is empty if the default image will do.
// The language is that of samples which may choose.
func (ps *Problems) Image(language string) string {
	needs := format.RuntimeOfLanguage(language)
	needs.Add(&ps.runtime)
	return needs.Image
}

// add fails only if the record cannot be stored.
func (ps *Problems) add(record *dataset.Record) (err error) {
	t := &task{line: record.Line, place: record.Place(), err: record.Err}
	var fields *dataset.Fields
	record.Data = pyvalue.RespellAsValue(record.Data)
	if t.err == nil {
		fields, t.err = dataset.Parse(record.Data)
	}
	var problem *format.Problem
	if t.err == nil {
		problem = ps.describe(t, fields)
	}
	row := strconv.Itoa(ps.rows)
	ps.rows++
	if problem != nil && problem.Numbered {
		ps.byRow[row] = t
		if t.err == nil && fields.Peek(format.IDFields[:certainIDs+1]...) == nil {
			whole := contentOfRow(fields)
			// Rollouts repeat a row for each sample. Without a statement, equal tests may be chance.
			if same := ps.byContent[whole]; len(same) > 0 && t.id == row && whole.statement != (content{}).statement {
				ps.byRow[row] = same[0]
				return nil
			}
			t.idIsContent = true
			ps.indexContent(t, whole)
		}
	}
	if at := slices.IndexFunc(ps.byID[t.id], func(other *task) bool { return other.language == t.language }); at >= 0 {
		ps.repeat(ps.byID[t.id][at], t, fields)
		return nil
	}
	if t.id != "" {
		ps.byID[t.id] = append(ps.byID[t.id], t)
	}
	if problem != nil && strings.Contains(problem.Format, "MBPP") {
		ps.byNumber[mbppNumber(t.id)] = []*task{t}
	}
	if t.excluded {
		return nil
	}
	ps.inOrder, ps.patched = append(ps.inOrder, t), ps.patched || t.patched
	if t.err != nil {
		ps.unusable = append(ps.unusable, fmt.Sprintf("%s: %v", t.place, t.err))
		return nil
	}
	ps.formats.add(problem.Format)
	for _, name := range problem.Unused {
		ps.unused.add(name)
	}
	for _, caveat := range problem.Caveats {
		if ps.caveats[caveat] == nil {
			ps.caveats[caveat] = &names{}
		}
		ps.caveats[caveat].add(t.name())
	}
	ps.runtime.Add(&problem.Runtime)
	t.record, err = ps.records.add(record.Data)
	return err
}

// describe fills in the task. The problem is nil if it was not read.
func (ps *Problems) describe(t *task, fields *dataset.Fields) *format.Problem {
	t.id, t.writtenID = format.ID(fields)
	t.excluded, t.err = ps.Dates.exclude(fields)
	var problem *format.Problem
	if !t.excluded && t.err == nil {
		problem, t.err = format.Read(fields)
	}
	if t.id == "" && (problem == nil || problem.Numbered) {
		t.id = strconv.Itoa(ps.rows)
		t.writtenID = []byte(t.id)
	}
	if problem == nil {
		return nil
	}
	if t.id == "" && t.err == nil {
		t.err = errors.New("task_id must be a string or a number")
		if problem.Format == format.SWEBench {
			t.err = errors.New("instance_id must be a string or a number")
		}
	}
	if problem.Format == format.MultiPLE {
		t.language = problem.Language
	}
	t.references, t.labels = len(problem.References), labelsOf(fields, ps.GroupBy)
	t.patched = problem.Format == format.SWEBench
	_, t.computed = problem.Tests.(*judge.EvalPlus)
	_, t.runsReference = judge.ReferenceOf(problem.Tests)
	return problem
}

// repeat lets a task be given twice, if all that was read of it is the same.
func (ps *Problems) repeat(earlier, again *task, fields *dataset.Fields) {
	if earlier.err != nil || (earlier.excluded && again.excluded) {
		return
	}
	same := again.err == nil && !earlier.excluded && !again.excluded
	if same {
		before, _, err := ps.read(earlier)
		same = err == nil && before.SameUse(fields)
	}
	if !same {
		earlier.err = fmt.Errorf("%s and %s give task %.100q two meanings", earlier.place, again.place, earlier.id)
		ps.unusable = append(ps.unusable, earlier.err.Error())
	}
}

func (ps *Problems) read(t *task) (*dataset.Fields, *format.Problem, error) {
	record, err := ps.records.read(t.record)
	if err != nil {
		return nil, nil, err
	}
	fields, err := dataset.Parse(record)
	if err != nil {
		return nil, nil, err
	}
	problem, err := format.Read(fields)
	return fields, problem, err
}

// find returns the tasks that a sample may mean.
func (ps *Problems) find(id, language string) []*task {
	found := ps.byID[id]
	if found == nil {
		found = ps.byNumber[mbppNumber(id)]
	}
	if found == nil && ps.byRow[id] != nil && ps.byRow[id].idIsContent {
		found = []*task{ps.byRow[id]}
	}
	return slices.DeleteFunc(slices.Clone(found), func(t *task) bool {
		return language != "" && t.language != "" && t.language != format.Dialect(language)
	})
}

func mbppNumber(id string) string { return strings.TrimPrefix(strings.ToLower(id), "mbpp/") }

// name tells the task from every other.
func (t *task) name() string {
	if t.language != "" {
		return t.id + " (" + t.language + ")"
	}
	return t.id
}
