// Package checkers knows how testlib's and Kattis's checkers and interactors
// are called, and what their answers mean. It runs nothing.
package checkers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// A case's files, in the checker's folder.
const (
	inputFile    = "sandq-case/input"
	outputFile   = "sandq-case/output"
	answerFile   = "sandq-case/answer"
	feedbackDir  = "sandq-case/feedback/"
	messageFile  = feedbackDir + "judgemessage.txt"
	errorFile    = feedbackDir + "judgeerror.txt"
	scoreFile    = feedbackDir + "score.txt"
	pythonSource = "sandq-case/checker.py"
)

// Case is what a checker is shown. An interactor gets no Output.
type Case struct{ Input, Output, Answer []byte }

// Arguments returns a checker's command-line arguments, which are the same for every case.
func Arguments(checker *jobs.Checker) []string {
	if checker.Protocol == jobs.ProtocolKattis {
		return append([]string{inputFile, answerFile, feedbackDir}, checker.Args...)
	}
	return append([]string{inputFile, outputFile, answerFile}, checker.Args...)
}

// Step adds a case's files to the step that runs a checker.
func Step(step supervisor.Step, protocol jobs.Protocol, c Case) supervisor.Step {
	step.Files = slices.Concat(step.Files, []supervisor.File{
		{Path: inputFile, Data: c.Input}, {Path: answerFile, Data: c.Answer},
	})
	if protocol == jobs.ProtocolKattis {
		step.Stdin, step.Collect = c.Output, []string{messageFile, errorFile, scoreFile}
		step.Files = append(step.Files, supervisor.File{Path: messageFile})
	} else {
		step.Files = append(step.Files, supervisor.File{Path: outputFile, Data: c.Output})
	}
	return step
}

// KeepOutput makes a testlib interactor's step collect its output file, for the checker to read.
func KeepOutput(step *supervisor.Step) { step.Collect = []string{outputFile} }

// Output is what [KeepOutput] asked for.
func Output(exit *supervisor.Exit) []byte { return file(exit, outputFile) }

// OutputOnStdin makes a checker's step read the program's output from stdin, as it does in Kattis's protocol.
func OutputOnStdin(step *supervisor.Step, protocol jobs.Protocol) {
	if protocol != jobs.ProtocolKattis {
		step.Args = slices.Clone(step.Args)
		step.Args[slices.Index(step.Args, outputFile)] = "/dev/stdin"
	}
}

const (
	// OwnFault is the exit code by which a checker says that the fault is its own: testlib's _fail.
	OwnFault = 3
	// raised is a Python checker's exit code for any other uncaught exception.
	raised = 70
)

// GuardPython wraps a Python checker, since Python's usual exit code for an uncaught exception would mean a wrong
// answer in testlib's protocol. A name or a module that the checker's source lacks is its [OwnFault].
func GuardPython(step *supervisor.Step) {
	argv, _ := json.Marshal(append([]string{pythonSource}, step.Args...)) // strings always marshal
	step.Files = append(step.Files, supervisor.File{Path: pythonSource, Data: step.Source})
	step.Args, step.Source = nil, fmt.Appendf(nil, `def _run():
    import sys
    sys.argv = %s
    try:
        with open(sys.argv[0], "rb") as file:
            code = compile(file.read(), sys.argv[0], "exec")
        exec(code, globals())
    except Exception as error:
        sys.excepthook(*sys.exc_info())
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        in_eval = last.tb_frame.f_code.co_filename == "<string>"
        sys.exit(%d if type(error) in (NameError, ImportError, ModuleNotFoundError) and not in_eval else %d)
_run()
`, argv, OwnFault, raised)
}

// Verdict is what a checker says of a case.
type Verdict struct {
	Passed  bool
	Message string
	Score   *float64
}

// crash matches how the runtimes that exit with 1 or 2 report an uncaught error.
var crash = regexp.MustCompile(`(?m)^(Exception in thread "|` +
	`Error: (Could not find or load main|Main method not found)|` +
	`goroutine \d+ \[|Node\.js v\d|stack traceback:|` +
	`\S*main\.rb:\d+:|.* at \S*main\.pl line \d+|\S*main\.sh: (line )?\d+: [Ss]yntax error)`)

// Read interprets a checker's exit code. An error is the checker's own failure.
func Read(protocol jobs.Protocol, exit *supervisor.Exit, stdout, stderr string) (Verdict, error) {
	feedback := string(file(exit, errorFile)) + string(file(exit, messageFile))
	verdict := Verdict{Message: strings.TrimSpace(cmp.Or(feedback, stderr, stdout))}
	if exit.Code == raised {
		return verdict, errors.New("crashed")
	}
	if protocol == jobs.ProtocolKattis {
		const right, wrong = 42, 43
		verdict.Passed, verdict.Score = exit.Code == right, number(string(file(exit, scoreFile)))
		if exit.Code != right && exit.Code != wrong {
			return verdict, fmt.Errorf("exited with %d, where Kattis's protocol has %d and %d", exit.Code, right, wrong)
		}
		return verdict, nil
	}
	const right, wrong, badFormat, extraOutput, points, endOfOutput = 0, 1, 2, 4, 7, 8
	switch exit.Code {
	case right:
		verdict.Passed = true
	case points:
		verdict.Score = number(strings.TrimPrefix(verdict.Message, "points"))
	case wrong, badFormat, extraOutput, endOfOutput:
		if crash.MatchString(stderr) {
			return verdict, fmt.Errorf("crashed, with exit code %d", exit.Code)
		}
	default:
		return verdict, fmt.Errorf("exited with %d, which in testlib's protocol is no verdict", exit.Code)
	}
	return verdict, nil
}

func file(exit *supervisor.Exit, path string) []byte {
	for _, collected := range exit.Files {
		if collected.Path == path {
			return collected.Data
		}
	}
	return nil
}

// number reads the text's first word, if that is a finite number.
func number(text string) *float64 {
	for word := range strings.FieldsSeq(text) {
		if value, err := strconv.ParseFloat(word, 64); err == nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
			return &value
		}
		break
	}
	return nil
}
