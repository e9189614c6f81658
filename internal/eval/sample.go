package eval

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/extract"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/internal/language/pyvalue"
)

// Sample is one attempt at a problem.
type Sample struct {
	// row is the sample as it was written, or nil if that is not a JSON object.
	row  jsontext.Value
	line int
	file file
	// source is the Index of its Source, and model its model_name_or_path.
	source int
	model  string
	id     string
	// task is nil if the id is missing or unknown.
	task *task
	// err is why the sample cannot be scored.
	err error

	// text is from the member named field; prompt and language are the sample's own.
	text, field, prompt, language string
	// labels has its value for each field of GroupBy, and origins for each of originFields.
	labels, origins []string

	// These are set once the sample has its job.
	key  string
	code judge.Code
	plan plan
	// earlierRuns has the verdicts of a sample that is repeated.
	earlierRuns []judge.Verdict
}

// file is one of several sources that are compared, or else zero.
type file struct {
	index int
	name  string
}

var (
	// codeFields are the names of a sample's program, the first that it has counting.
	codeFields = []string{"solution", "completion", "generation", "code"}
	// replyFields hold a chat model's whole reply.
	replyFields = []string{"response", "reply", "raw_generation", "output", "gpt_solution", "messages"}
)

// Source is a file or folder of samples.
type Source struct {
	Path  string
	Stdin io.Reader
	// Index is its place among the sources that are compared.
	Index int
	// Field, if set, is the only name of a sample's program.
	Field string
	// Replies says that a sample with no program may have a chat reply.
	Replies bool
}

// Samples streams the samples of a source, those of excluded problems too.
func (ps *Problems) Samples(source Source) iter.Seq2[*Sample, error] {
	return func(yield func(*Sample, error) bool) {
		for record, err := range dataset.Read(source.Stdin, source.Path) {
			if err != nil {
				yield(nil, err)
				return
			}
			for sample := range ps.samplesOf(&record, &source) {
				sample.source = source.Index
				if ps.ByFile {
					sample.file = file{source.Index, source.Path}
				}
				if sample.err != nil && record.File != "" {
					sample.err = fmt.Errorf("%s: %w", record.File, sample.err)
				}
				if !yield(sample, nil) {
					return
				}
			}
		}
	}
}

func (ps *Problems) samplesOf(record *dataset.Record, source *Source) iter.Seq[*Sample] {
	return func(yield func(*Sample) bool) {
		if record.Err != nil {
			yield(&Sample{line: record.Line, err: record.Err})
			return
		}
		for row := range rowsOf(pyvalue.RespellAsNull(record.Data), source.Field) {
			sample := &Sample{line: record.Line}
			sample.err = sample.read(row, ps, source)
			if !yield(sample) {
				return
			}
		}
	}
}

// read takes any value for each field: a row's other uses of these names, such
// as a prompt that is a list of messages, are no fault.
func (s *Sample) read(row jsontext.Value, ps *Problems, source *Source) error {
	fields, err := dataset.Parse(row)
	if err != nil {
		return err
	}
	s.row, s.labels, s.origins = row, labelsOf(fields, ps.GroupBy), labelsOf(fields, originFields)
	s.model = dataset.Label(fields.Peek(modelField))
	s.prompt, _ = dataset.Text(fields.Peek("prompt"))
	language, _ := dataset.Text(fields.Peek("language"))
	s.language = format.LanguageName(language)
	if err := s.findTask(fields, ps); err != nil {
		return err
	}
	if s.task.err != nil {
		return fmt.Errorf("the problem on %s of its file is unusable: %w", s.task.place, s.task.err)
	}
	if name := dataset.Label(fields.Peek("name")); name != s.id {
		s.language = cmp.Or(s.language, format.LanguageOfFile(name))
	}
	return s.findText(fields, source)
}

// certainIDs counts the first of [format.IDFields]; the others may mean something else in a sample.
const certainIDs = 3

func (s *Sample) findTask(fields *dataset.Fields, ps *Problems) error {
	names, certain := format.IDFields, certainIDs
	if ps.patched {
		names, certain = append([]string{format.InstanceID}, names...), certain+1
	}
	for i, name := range names {
		id := dataset.Label(fields.Peek(name))
		if id == "" {
			continue
		}
		switch found := ps.find(id, s.language); {
		case len(found) == 1:
			s.id, s.task = id, found[0]
			return nil
		case len(found) > 1:
			return fmt.Errorf(`task %.100q is in several languages; give the sample a "language"`, id)
		}
		s.id = cmp.Or(s.id, id)
		if i < certain {
			return fmt.Errorf("task %.100q is not in the problem file", s.id)
		}
	}
	if len(ps.byContent) > 0 {
		switch found := ps.byContent[contentOfRow(fields)]; {
		case len(found) == 1:
			s.id, s.task = found[0].id, found[0]
			return nil
		case len(found) > 1:
			return errors.New("several problems are like the sample's; give it a task_id, the number of its row from 0")
		case s.id == "":
			return errors.New("no problem is like the sample's; give it a task_id, the number of its row from 0")
		}
	}
	if s.id == "" {
		return errors.New(names[0] + " must be a string or a number")
	}
	return fmt.Errorf("task %.100q is not in the problem file", s.id)
}

func (s *Sample) findText(fields *dataset.Fields, source *Source) error {
	names := codeFields
	if s.task.patched {
		names = append([]string{patchField}, names...)
	}
	if source.Field != "" {
		names = []string{source.Field}
	} else if source.Replies {
		names = slices.Concat(names, replyFields)
	}
	for _, name := range names {
		if text, found := textOrReply(fields.Peek(name)); found {
			s.text, s.field = text, name
			return nil
		}
	}
	switch {
	case source.Field != "":
		return fmt.Errorf("the sample has no %.100q, as a string", source.Field)
	case s.task.patched && hasPatch(fields) && fields.Peek(patchField) == nil: // null is an empty patch
		return nil
	case s.task.patched:
		return errors.New(`a prediction needs "model_patch", as a string; --code-field names another field`)
	case fields.Has(replyFields...) && !source.Replies:
		return errors.New("the sample has a model's reply but no program; use --extract, or name its field with " +
			"--code-field")
	default:
		return errors.New(`a sample needs "completion", "solution", "generation" or "code", as a string; ` +
			`--code-field names another`)
	}
}

// codeFor makes the sample's part of the program.
func (s *Sample) codeFor(problem *format.Problem, settings *Settings) judge.Code {
	code := judge.Code{Text: s.text, Language: problem.Language}
	if cases, found := problem.Tests.(*judge.Cases); found && cases.Function == "" {
		code.Language = cmp.Or(s.language, problem.Language, format.LanguageName(settings.Language))
	}
	switch {
	case settings.Extract && s.field != "" && problem.Format == format.SWEBench:
		code.Text = swebench.PatchIn(s.text)
	case settings.Extract && s.field != "":
		task := extract.Task{Language: code.Language, Prompt: problem.Prompt, Entry: problem.Entry}
		if problem.Language == "python" {
			task.Tests = strings.TrimPrefix(problem.Needs, problem.Prompt)
		}
		return extract.Program(s.text, task)
	case s.field == "completion":
		code.Text = problem.Prompt + s.text
	case s.field == "generation" && problem.Generation != nil:
		prompt := cmp.Or(s.prompt, problem.Prompt)
		code.Text = problem.Generation(prompt, afterPrompt(prompt, s.text))
	case s.field == "generation" && problem.Prompt != "":
		prompt := cmp.Or(s.prompt, problem.Prompt) // HumanEval-X continues the row's own prompt
		code.Text = prompt + afterPrompt(prompt, s.text)
	default:
		code.Whole = true
	}
	return code
}

// afterPrompt drops the prompt from a generation that starts with it, as some harnesses save them.
func afterPrompt(prompt, generation string) string {
	lf := strings.NewReplacer("\r\n", "\n")
	bare := strings.TrimSpace(lf.Replace(prompt))
	rest, repeats := strings.CutPrefix(strings.TrimLeft(lf.Replace(generation), " \t\n"), bare)
	if !repeats || bare == "" {
		return generation
	}
	// The prompt's last white space will be there already.
	_, space, _ := strings.Cut(lf.Replace(prompt), bare)
	for i := 0; i < len(space) && rest != "" && rest[0] == space[i]; i++ {
		rest = rest[1:]
	}
	return rest
}

// References yields the problems' own solutions as samples. An unusable
// problem yields one that cannot be scored.
func (ps *Problems) References() iter.Seq2[*Sample, error] {
	return func(yield func(*Sample, error) bool) {
		for _, t := range ps.inOrder {
			if t.err != nil && !yield(t.reference(nil), nil) {
				return
			} else if t.err != nil || t.references == 0 {
				continue
			}
			problem, err := ps.load(t)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, solution := range problem.References {
				if !yield(t.reference(&solution), nil) {
					return
				}
			}
		}
	}
}

// CountReferences is how many samples [Problems.References] yields.
func (ps *Problems) CountReferences() (count int) {
	for _, t := range ps.inOrder {
		if t.err != nil {
			count++
		} else {
			count += t.references
		}
	}
	return count
}

func (t *task) reference(solution *judge.Code) *Sample {
	sample := &Sample{line: t.line, id: t.id, task: t, err: t.err}
	if t.patched {
		sample.model = "gold"
	}
	row := struct {
		TaskID   jsontext.Value `json:"task_id,omitzero"`
		Language string         `json:"language,omitzero"`
		Solution *string        `json:"solution,omitzero"`
	}{TaskID: t.writtenID}
	if solution != nil {
		sample.text, sample.language = solution.Text, solution.Language
		row.Solution, row.Language = &solution.Text, solution.Language
	}
	sample.row, _ = json.Marshal(row, dataset.Lenient) // all was read from JSON
	return sample
}
