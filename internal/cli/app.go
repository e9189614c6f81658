// Package cli is what every command shares: the common flags, the backend they
// select, signals, messages and exit codes.
//
// A command is a kong struct with a method
//
//	Run(ctx context.Context, app *cli.App) error
//
// The context ends at the first SIGINT or SIGTERM.
package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
	"github.com/willabides/kongplete"

	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/text"
)

// Flags are accepted by every command.
type Flags struct {
	Redis    string `env:"SANDQ_REDIS" placeholder:"URL" help:"The queue's Redis, such as redis://localhost:6379. Without it, jobs run in this process."`
	Instance string `env:"SANDQ_INSTANCE" placeholder:"NAME" default:"default" help:"Keeps deployments apart: the prefix of Redis keys, and a container label."`
	Config   string `env:"SANDQ_CONFIG" placeholder:"FILE" help:"Sandbox definitions; by default ./sandq.yaml, if it exists."`
	Image    string `env:"SANDQ_IMAGE" placeholder:"IMAGE" help:"The default sandbox's image."`

	Engine       string `group:"Engine" env:"SANDQ_ENGINE" enum:"docker,oci" default:"docker" placeholder:"docker|oci" help:"For sandboxes that name none: docker, the default, or oci, which needs no daemon."`
	EngineDir    string `group:"Engine" env:"SANDQ_ENGINE_DIR" placeholder:"FOLDER" help:"Where oci keeps images and containers."`
	SharedImages string `group:"Engine" env:"SANDQ_SHARED_IMAGES" type:"path" placeholder:"FOLDER" help:"Another engine folder of yours, whose images oci uses too, and only reads."`
	Runtime      string `group:"Engine" env:"SANDQ_RUNTIME" placeholder:"NAME" help:"For oci sandboxes that name none: runc, crun or runsc."`
	Cgroups      string `group:"Engine" env:"SANDQ_CGROUPS" enum:"on,off" default:"on" placeholder:"on|off" help:"Off lets oci run on a host that gives this user no cgroup, with weaker limits."`
}

// App is one run of a program. Results go to Stdout, and all else to Stderr.
type App struct {
	Flags
	// Name is the program's, and starts each of its messages.
	Name           string
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	mutex          sync.Mutex // guards onSecondSignal
	onSecondSignal []func()
}

// Main runs the command that the process's arguments name, and exits.
func Main(name, description string, commands any) {
	for _, setting := range os.Environ() { // Compose passes an empty value for one that is not set
		if name, value, _ := strings.Cut(setting, "="); value == "" && strings.HasPrefix(name, "SANDQ_") {
			_ = os.Unsetenv(name)
		}
	}
	logging.Disable() // what go-redis would print also comes back as errors
	app := &App{Name: name, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(app.Run(app.watchSignals(), commands, os.Args[1:], kong.Description(description)))
}

// Run parses args into commands, runs the one selected, reports its error and
// returns the exit code.
func (a *App) Run(ctx context.Context, commands any, args []string, options ...kong.Option) int {
	var common struct {
		Flags
		Version kong.VersionFlag `help:"Print the version."`
	}
	answered := false // by --help or --version
	parser := kong.Must(commands, append([]kong.Option{
		kong.Name(a.Name), kong.Embed(&common), kong.Vars{"version": a.Name + " " + Version()},
		kong.Writers(a.Stdout, a.Stderr), kong.Exit(func(int) { answered = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true}), kong.Help(printHelp),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(a),
	}, options...)...)
	if os.Getenv("COMP_LINE") != "" { // a shell asks what could come next
		kongplete.Complete(parser)
		return 0
	}
	selected, err := parser.Parse(args)
	if answered {
		return 0
	}
	if err != nil {
		return a.report(ctx, Usagef("%w (see %s --help)", err, a.Name))
	}
	a.Flags = common.Flags
	return a.report(ctx, selected.Run())
}

// printHelp shows a default command's flags as the program's own.
func printHelp(options kong.HelpOptions, parsed *kong.Context) error {
	if root := parsed.Model.Node; parsed.Selected() == nil && root.DefaultCmd != nil {
		root.Flags = append(root.Flags, root.DefaultCmd.Flags...)
	}
	return kong.DefaultHelpPrinter(options, parsed)
}

// LoadConfig reads the configuration that the flags select.
func (a *App) LoadConfig() (*config.Config, error) {
	loaded, err := config.Load(a.Config, a.Image)
	if err != nil {
		return nil, &ExitError{Code: ExitUsage, Err: err}
	}
	return loaded, nil
}

// Noticef writes one message for people to Stderr.
func (a *App) Noticef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.Stderr, "%s: %s\n", a.Name, text.RedactURLs(fmt.Sprintf(format, args...)))
}

// PrintJSON writes a value to Stdout, on one line.
func (a *App) PrintJSON(value any) error {
	encoder := json.NewEncoder(a.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
