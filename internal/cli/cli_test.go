package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

type probe struct {
	Pool PoolFlags `embed:""`

	err error
	saw Flags
}

func (p *probe) Run(_ context.Context, app *App) error {
	p.saw = app.Flags
	return p.err
}

func run(ctx context.Context, command *probe, args ...string) (code int, output string) {
	var text strings.Builder
	app := &App{Name: "test", Stdout: &text, Stderr: &text}
	commands := struct {
		Probe probe `cmd:"" default:"withargs"`
	}{*command}
	code = app.Run(ctx, &commands, args)
	*command = commands.Probe
	return code, text.String()
}

func TestAFlagOverridesItsVariable(t *testing.T) {
	for name, value := range map[string]string{
		"REDIS": "r", "CONFIG": "c", "IMAGE": "i", "INSTANCE": "n",
		"ENGINE": "oci", "ENGINE_DIR": "d", "RUNTIME": "crun", "CGROUPS": "off",
	} {
		t.Setenv("SANDQ_"+name, value)
	}
	command := &probe{}
	code, _ := run(t.Context(), command, "--redis", "", "probe", "--image", "mine")
	assert.Zero(t, code)
	assert.Equal(t, Flags{
		Config: "c", Image: "mine", Instance: "n", Engine: "oci", EngineDir: "d", Runtime: "crun", Cgroups: "off",
	}, command.saw)
}

func TestHelpShowsTheDefaultCommandsFlagsAndRunsNothing(t *testing.T) {
	code, output := run(t.Context(), &probe{err: errors.New("ran")}, "--help")
	assert.Zero(t, code)
	assert.Contains(t, output, "--concurrency")
}

func TestAnErrorPicksItsCodeAndMessage(t *testing.T) {
	terminated, cancel := context.WithCancelCause(t.Context())
	cancel(interruption(syscall.SIGTERM))
	for _, want := range []struct {
		ctx    context.Context
		err    error
		code   int
		output string
	}{
		{t.Context(), errors.New("redis://:pw@host is down"), 1, "test: redis://xxxxx@host is down\n"},
		{t.Context(), Usagef("wrong"), 2, "test: wrong\n"},
		{t.Context(), &ExitError{Code: 7}, 7, ""},
		{t.Context(), fmt.Errorf("write to Redis: %w", syscall.EPIPE), 1, "test: write to Redis: broken pipe\n"},
		{terminated, context.Canceled, 143, "test: interrupted\n"},
		{terminated, nil, 0, ""},
	} {
		code, output := run(want.ctx, &probe{err: want.err})
		assert.Equal(t, []any{want.code, want.output}, []any{code, output})
	}
}

func TestLogsHideCredentials(t *testing.T) {
	var log strings.Builder
	app := &App{Name: "test", Stderr: &log}
	for _, url := range []string{"redis://:se/s@me@host/0", "REDISS://user:se#s@host", "redis://host?master_name=m&password=ses"} {
		app.Logger(LogFlags{LogFormat: "json"}).Warn("at "+url, "url", url, "error", errors.New(url))
		app.warnings().With("url", url).Warn("away", "error", errors.New(url))
	}
	assert.Equal(t, 15, strings.Count(log.String(), "xxxxx"))
	assert.NotRegexp(t, `se[/#]?s\b`, log.String())
}
