// Package harness wraps a program that ends in its own tests, so that a pass
// can be told from a sample that left early.
//
// A harness takes a random token from stdin before any of the sample runs, and
// reports on stdout once the tests have ended: the token's line, a line with
// the outcome, then a message. The token is in no file and no variable of the
// environment. It stays in the process's memory, so it is no defence against
// a sample written to search there.
package harness

import (
	"crypto/rand"
	_ "embed"
	"strings"

	"github.com/sandq/sandq/jobs"
)

// The languages that have a harness.
const (
	Python     = "python"
	JavaScript = "javascript"
	CPP        = "cpp"
)

var (
	//go:embed harness.py
	python string
	//go:embed harness.js
	javaScript string
	//go:embed harness.cpp.txt
	cppEnding string
	//go:embed unittests.py
	unittests string
	//go:embed evalplus.py
	evalPlus string
	//go:embed evalplus_rules.py
	evalPlusRules string
	//go:embed evalplus_values.py
	evalPlusValues string
)

// PythonSource is the code of every Python job that [Wrap] makes.
func PythonSource() []byte { return []byte(python) }

// Wrap makes the job run the program, as it is if its language has no harness.
// Until [Arm], equal programs give equal jobs. Results files hold a hash of the
// job, so any edit of a harness makes its samples run again.
func Wrap(job *jobs.Job, program string) {
	job.OnOutputLimit = jobs.OutputTruncate // the report comes last, and the end is kept
	switch job.Language {
	case Python:
		job.Code, job.Stdin = python, program
	case JavaScript:
		job.Code, job.Stdin = javaScript, program
	case CPP:
		job.Code = program + "\n" + cppEnding
	default:
		job.Code = program
	}
}

// WrapUnittest is [Wrap] for a Python program whose tests are in these classes.
// Its report's outcome is followed by how many tests passed, and of how many.
func WrapUnittest(job *jobs.Job, program string, classes []string) {
	job.OnOutputLimit = jobs.OutputTruncate
	job.Code, job.Stdin = unittests, strings.Join(classes, " ")+"\n"+program
}

// EvalPlus is the job that evalplus.py describes. It needs no token, since
// its verdict is not reached in the container.
func EvalPlus(stdin string) jobs.Job {
	return jobs.Job{
		Language: Python, Code: evalPlus, Stdin: stdin,
		Files: map[string]string{"evalplus_rules.py": evalPlusRules, "evalplus_values.py": evalPlusValues},
	}
}

// Token marks the report of one job.
type Token string

// Arm gives a wrapped job its token.
func Arm(job *jobs.Job) Token {
	token := rand.Text() + "\n"
	job.Stdin = token + job.Stdin
	return Token(token)
}

// Report finds what the harness said; the outcome is empty if it never got to speak.
func (t Token) Report(stdout string) (outcome, message string) {
	_, report, _ := strings.Cut(stdout, string(t))
	outcome, message, _ = strings.Cut(report, "\n")
	return outcome, message
}
