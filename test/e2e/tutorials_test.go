package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// step is a command of a tutorial, and lines that its output must have. In those, … is any text.
type step struct {
	command string
	shown   []string
}

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

// stepsOf reads a page's console blocks. A command goes on in lines indented by four spaces.
func stepsOf(page string) (steps []step) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if command, starts := strings.CutPrefix(line, "$ "); starts {
				steps = append(steps, step{command: command})
			} else if last := &steps[len(steps)-1]; last.shown == nil && strings.HasPrefix(line, "    ") {
				last.command += line
			} else {
				last.shown = append(last.shown, strings.TrimSuffix(line, "\n"))
			}
		}
	}
	return steps
}

func (s step) pattern() string {
	var lines []string
	for _, line := range s.shown {
		lines = append(lines, "^"+strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*")+"$")
	}
	return "(?m)" + strings.Join(lines, "(?s:.*)")
}

func TestTheTutorialsRunAsWritten(t *testing.T) {
	testenv.Heavy(t, "the packages of the Python client")
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(testenv.Root(), "docs", "tutorials", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range pages {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(page)
			require.NoError(t, err)
			followTutorial(t, string(text))
		})
	}
}

// followTutorial changes only the images, and what another test could share: the port, the instance and its folder.
func followTutorial(t *testing.T, page string) {
	testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"), "curl", "python3-httpx", "python3-tqdm")
	address := testenv.FreeAddr(t)
	s := embedded(t).with("SANDQ_LISTEN="+address, "SANDQ_DATA_DIR=state", "SANDQ_DRAIN_SECONDS=1", "NO_PROXY=127.0.0.1")
	s = s.with("PYTHONPATH="+filepath.Join(testenv.Root(), "clients", "python", "src"), "PYTHONDONTWRITEBYTECODE=1")
	require.NoError(t, os.CopyFS(filepath.Join(s.folder, "examples"), os.DirFS(filepath.Join(testenv.Root(), "examples"))))
	const dockerfile = "examples/tasks/top-words/environment/Dockerfile"
	s.write(dockerfile, strings.Replace(s.read(dockerfile), "python:3.13-slim", testenv.Image(t, "python"), 1))
	steps := stepsOf(strings.NewReplacer("127.0.0.1:8080", address, "~/.local/state/sandq/default", "state").Replace(page))
	require.NotEmpty(t, steps)

	exports := `python3() { /usr/bin/python3 "$@"; }` + "\n" // the one that Debian's packages are for
	for _, step := range steps {
		var output string
		switch words := strings.Fields(step.command); {
		case words[0] == "export":
			exports += step.command
		case strings.HasPrefix(step.command, "sandq up"):
			up := s.startSandq(words[1:]...)
			up.await(&up.stdout, "export ")
			output = up.stdout.String()
		default:
			ran := s.shell("exec 2>&1\n" + exports + step.command)
			require.Zero(t, ran.code, "%s%s", step.command, ran.stdout)
			output = ran.stdout
		}
		assert.Regexp(t, step.pattern(), output, step.command)
	}
}
