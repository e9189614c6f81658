// Package evalcmd is "enqueue eval".
package evalcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/report"
	"github.com/sandq/sandq/internal/text/records"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Command is the grammar of "enqueue eval".
type Command struct {
	Samples   string `arg:"" optional:"" help:"JSON Lines or one JSON array, plain or gzipped; \"-\" is stdin."`
	Problems  string `required:"" placeholder:"FILE" help:"HumanEval, HumanEval-X, MBPP or stdin/stdout problems."`
	Reference bool   `help:"Score the problem file's own solutions instead of samples."`
	K         []int  `short:"k" placeholder:"K" help:"The values of k in pass@k; by default 1,10,100, as far as the samples allow."`

	Output string `short:"o" placeholder:"FILE" help:"Write each sample with its verdict here; by default SAMPLES_results.jsonl. The same command again resumes from this file."`
	Fresh  bool   `help:"Run every sample, whatever the results file holds."`
	JSON   bool   `help:"Print the score as JSON."`
	Report string `placeholder:"FILE.html" help:"Write a page with the scores and the failures."`

	Sandbox string         `short:"s" placeholder:"NAME" help:"The sandbox to run in."`
	Timeout limits.Seconds `placeholder:"SECONDS" help:"For the program alone; by default 3 for a sample, or 10 for each stdin case."`
	Pool    cli.PoolFlags  `embed:""`

	Language  string  `group:"Defaults for stdin/stdout problems" placeholder:"NAME" help:"The samples' language; by default python."`
	Compare   string  `group:"Defaults for stdin/stdout problems" placeholder:"HOW" help:"lines (the default), exact, tokens or floats."`
	Tolerance float64 `group:"Defaults for stdin/stdout problems" placeholder:"N" help:"For floats; by default 1e-6."`
}

// Validate is called by kong.
func (c *Command) Validate() error {
	switch {
	case c.Reference == (c.Samples != ""):
		return errors.New("give either a file of samples or --reference")
	case c.Samples == records.Stdin && c.Problems == records.Stdin:
		return errors.New("the samples and the problems cannot both come from stdin")
	case c.JSON && c.Output == "-":
		return errors.New("--json and -o - cannot share stdout")
	case slices.ContainsFunc(c.K, func(k int) bool { return k < 1 }):
		return errors.New("each k must be at least 1")
	}
	if err := c.Timeout.Validate(); err != nil {
		return fmt.Errorf("--timeout: %w", err)
	}
	probe := jobs.Job{Code: "\n", Compare: c.settings().Compare, Tolerance: c.Tolerance}
	if err := probe.Validate(); err != nil {
		return fmt.Errorf("--%w", err)
	}
	return nil
}

func (c *Command) settings() eval.Settings {
	return eval.Settings{
		Sandbox: c.Sandbox, Timeout: c.Timeout,
		Language: c.Language, Compare: jobs.Comparison(strings.ToLower(c.Compare)), Tolerance: c.Tolerance,
	}
}

// Run implements the command.
func (c *Command) Run(ctx context.Context, app *cli.App) error {
	run, err := c.prepare(app)
	if err != nil {
		return cli.Usagef("%w", err)
	}
	page := report.New()
	if c.Report != "" {
		run.Observe = page.Add
	}
	tally, err := c.evaluate(ctx, app, run)
	if err != nil && ctx.Err() != nil && records.Rereadable(c.Output) {
		return fmt.Errorf("%w; run the same command again to resume", err)
	} else if err != nil {
		return err
	}
	return c.conclude(app, tally, page)
}

// prepare finds the mistakes in paths before any time is spent.
func (c *Command) prepare(app *cli.App) (*eval.Evaluation, error) {
	if err := c.checkPaths(); err != nil {
		return nil, err
	}
	problems, err := eval.ReadProblems(c.Problems, app.Stdin)
	if err != nil {
		return nil, fmt.Errorf("cannot read the problems: %w", err)
	}
	run := &eval.Evaluation{Settings: c.settings(), Problems: problems, Stderr: app.Stderr}
	if !c.Reference {
		run.Samples, run.Count = problems.Samples(c.Samples, app.Stdin), batch.CountRecords(c.Samples)
		return run, nil
	}
	count := problems.CountReferences()
	if count == 0 {
		return nil, fmt.Errorf("%s has no solutions: --reference looks for canonical_solution, code or solutions", c.Problems)
	}
	run.Samples, run.Count = problems.References(), func(context.Context) int { return count }
	return run, nil
}

func (c *Command) evaluate(ctx context.Context, app *cli.App, run *eval.Evaluation) (_ *eval.Tally, err error) {
	c.Pool.BuiltinTimeout = 3600 // a sample's many cases share it, and each has a limit of its own
	if run.Backend, err = app.Backend(ctx, c.Pool); err != nil {
		return nil, err
	}
	defer func() { _ = run.Backend.Close() }()
	if run.Results, err = c.openResults(app); err != nil {
		return nil, cli.Usagef("%w", err)
	}
	tally, err := run.Run(ctx)
	if run.Results != nil {
		err = cmp.Or(err, run.Results.Close())
	}
	if err == nil && tally.Samples == 0 {
		err = fmt.Errorf("%s has no samples", c.Samples)
	}
	return tally, err
}

// openResults also settles c.Output. It returns nil if no results are written.
func (c *Command) openResults(app *cli.App) (*batch.Results, error) {
	switch {
	case c.Output == "-":
		return batch.StreamResults(app.Stdout), nil
	case c.Output != "":
		return batch.OpenResults(c.Output, c.Fresh, c.inputs()...)
	case !records.Rereadable(c.Samples) || strings.HasPrefix(c.Samples, "/dev/"):
		return nil, nil
	}
	results, err := batch.OpenResults(c.Samples+defaultSuffix, c.Fresh, c.inputs()...)
	if readOnly(err) {
		app.Noticef("no results are written (%v); choose a place with -o", err)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w (with -o)", err)
	}
	c.Output = c.Samples + defaultSuffix
	return results, nil
}

func (c *Command) conclude(app *cli.App, tally *eval.Tally, page *report.Report) (err error) {
	ks := []int{1, 10, 100}
	if len(c.K) > 0 {
		ks = slices.Compact(slices.Sorted(slices.Values(c.K)))
	}
	warnings := tally.Warnings(ks, len(c.K) > 0)
	for _, warning := range warnings {
		app.Noticef("%s", warning)
	}
	app.Noticef("%s", c.describe(tally.Run))
	switch {
	case c.JSON:
		err = app.PrintJSON(tally.JSON(ks))
	case c.Output == "-":
		_, err = fmt.Fprint(app.Stderr, tally.Text(ks))
	default:
		_, err = fmt.Fprint(app.Stdout, tally.Text(ks))
	}
	if c.Report != "" {
		err = cmp.Or(err, c.writeReport(page, tally, ks, warnings))
	}
	if err == nil && !tally.Complete() {
		err = fmt.Errorf("the score is incomplete: no verdict for %s", english.Plural(tally.ByOutcome[eval.Unscored], "sample", ""))
	}
	return err
}

func (c *Command) describe(run batch.Summary) string {
	text := fmt.Sprintf("took %v", run.Elapsed.Round(10*time.Millisecond))
	if run.Kept > 0 {
		text += fmt.Sprintf("; kept %s from an earlier run", english.Plural(run.Kept, "verdict", ""))
	}
	if records.Rereadable(c.Output) {
		text += "; the results are in " + c.Output
	}
	return text
}
