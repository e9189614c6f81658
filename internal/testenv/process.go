package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Environ is this process's environment with no sandq settings but the engine's, plus the given ones.
func Environ(settings ...string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return strings.HasPrefix(name, "SANDQ_") && !slices.Contains(engineVariables, name)
	})
	return append(inherited, settings...)
}

// Output runs a command that must succeed and returns its trimmed stdout.
func Output(t testing.TB, name string, args ...string) string {
	t.Helper()
	return Run(t, exec.Command(name, args...))
}

// Run is [Output] for a command that is already made.
func Run(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "%v: %s", command, stderr.String())
	return strings.TrimSpace(string(stdout))
}

// Start runs a server until the test ends, and shows its log if the test fails.
func Start(t *testing.T, settings []string, program string, args ...string) {
	t.Helper()
	var log bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env, command.Dir, command.Stdout, command.Stderr = Environ(settings...), t.TempDir(), &log, &log
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(syscall.SIGTERM) }, Patience
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait()
		if t.Failed() {
			t.Logf("%s:\n%.4000s", filepath.Base(program), log.String())
		}
	})
}

// File writes a temporary file and returns its path.
func File(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
