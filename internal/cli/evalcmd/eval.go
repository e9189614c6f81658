// Package evalcmd is "sandq eval".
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
	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/report"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Command is the grammar of "sandq eval".
type Command struct {
	Samples   []string `arg:"" optional:"" sep:"none" help:"JSON Lines or one JSON array, plain or gzipped; Parquet; or a folder of such files. \"-\" is stdin. Several are compared."`
	Problems  []string `required:"" sep:"none" placeholder:"FILE" help:"HumanEval, MBPP, EvalPlus, LiveCodeBench, BigCodeBench, APPS, TACO, CodeContests, MultiPL-E, HumanEval-X, SWE-bench, a trainer's rows or your own. May be a folder, or repeated."`
	Reference bool     `help:"Score the problem file's own solutions instead of samples."`
	K         []int    `short:"k" placeholder:"K" help:"The values of k in pass@k; by default 1,10,100, as far as the samples allow."`

	Extract   bool      `help:"Take each program out of a chat reply."`
	CodeField string    `placeholder:"FIELD" help:"The samples' field with the program or the reply, if it is not a usual one."`
	GroupBy   []string  `placeholder:"FIELD" help:"Give a score for each value of a sample's or a problem's field, and compare them."`
	Since     eval.Date `aliases:"start-date" placeholder:"DATE" help:"Leave out problems with an earlier contest_date."`
	Until     eval.Date `aliases:"end-date" placeholder:"DATE" help:"Leave out problems with a later contest_date."`
	AllCases  bool      `help:"Go on after a failed case, and report each sample's share of cases passed."`
	Repeat    int       `default:"1" placeholder:"N" help:"Run each sample N times, and name those that pass only sometimes. The first run counts."`

	Output  string `short:"o" placeholder:"FILE" help:"Write each sample with its verdict here; by default SAMPLES_results.jsonl. The same command again resumes from this file."`
	Fresh   bool   `help:"Run every sample and reference solution, whatever earlier runs left."`
	JSON    bool   `help:"Print the score as JSON."`
	Report  string `placeholder:"FILE.html" help:"Write a page with the scores and the samples' code."`
	Detach  bool   `xor:"detach" help:"Store the samples' jobs in Redis, print their id and leave them to the workers."`
	Collect string `xor:"detach" placeholder:"ID" help:"Wait for a detached evaluation and score it; give the same files and flags as with --detach."`

	Sandbox string         `short:"s" placeholder:"NAME" help:"The sandbox to run in."`
	Timeout limits.Seconds `placeholder:"SECONDS" help:"For the program alone, or each case; by default the benchmark's or the problem's."`
	Memory  limits.Bytes   `placeholder:"SIZE" help:"For each sample; by default the benchmark's, the problem's or the sandbox's."`
	Pool    cli.PoolFlags  `embed:""`

	Language  string  `group:"Defaults for stdin/stdout problems" placeholder:"NAME" help:"The samples' language; by default python."`
	Compare   string  `group:"Defaults for stdin/stdout problems" placeholder:"HOW" help:"lines (the default), exact, tokens or floats."`
	Tolerance float64 `group:"Defaults for stdin/stdout problems" placeholder:"N" help:"For floats; by default 1e-6."`

	RunID     string `group:"SWE-bench" placeholder:"NAME" help:"The run's name in the harness's reports; by default that of the predictions' file."`
	ReportDir string `group:"SWE-bench" placeholder:"FOLDER" help:"Where to write those reports and logs; by default the current folder."`

	// written are the results files from which a run can resume.
	written []string
}

const maxRepeat = 1000

// Validate is called by kong.
func (c *Command) Validate() error {
	switch {
	case c.Reference == (len(c.Samples) > 0):
		return errors.New("give either a file of samples or --reference")
	case len(slices.Compact(slices.Sorted(slices.Values(c.Samples)))) < len(c.Samples):
		return errors.New("a file of samples is given twice")
	case c.Repeat < 1 || c.Repeat > maxRepeat:
		return fmt.Errorf("--repeat must be from 1 to %d", maxRepeat)
	case c.Repeat > 1 && c.Detach:
		return errors.New("--repeat cannot be used with --detach")
	case slices.Contains(c.Samples, records.Stdin) && slices.Contains(c.Problems, records.Stdin):
		return errors.New("the samples and the problems cannot both come from stdin")
	case c.JSON && c.Output == "-":
		return errors.New("--json and -o - cannot share stdout")
	case slices.ContainsFunc(c.K, func(k int) bool { return k < 1 }):
		return errors.New("each k must be at least 1")
	case !c.Until.IsZero() && c.Until.Before(c.Since.Time):
		return errors.New("--until is before --since")
	}
	if err := c.Timeout.Validate(); err != nil {
		return fmt.Errorf("--timeout: %w", err)
	}
	if err := (limits.Budget{Memory: c.Memory}).Validate(); err != nil {
		return fmt.Errorf("--memory: %w", err)
	}
	probe := jobs.Job{Code: "\n", Compare: c.settings().Compare, Tolerance: c.Tolerance}
	if err := probe.Validate(); err != nil {
		return fmt.Errorf("--%w", err)
	}
	return nil
}

func (c *Command) settings() eval.Settings {
	return eval.Settings{
		Sandbox: c.Sandbox, Timeout: c.Timeout, Memory: c.Memory, Extract: c.Extract, AllCases: c.AllCases,
		Language: c.Language, Compare: jobs.Comparison(strings.ToLower(c.Compare)), Tolerance: c.Tolerance,
	}
}

// Run implements the command.
func (c *Command) Run(ctx context.Context, app *cli.App) error {
	if (c.Detach || c.Collect != "") && app.Redis == "" {
		return cli.NeedsRedis("a detached evaluation")
	}
	run, err := c.prepare(app)
	if err != nil {
		return cli.Usagef("%w", err)
	}
	defer run.Problems.Close()
	if c.Detach {
		return c.detach(ctx, app, run)
	}
	if err := c.startReports(run); err != nil {
		return err
	}
	page := report.New()
	if c.Report != "" {
		run.Observe = page.Add
	}
	tally, err := c.evaluate(ctx, app, run)
	if err != nil && ctx.Err() != nil && len(c.written) > 0 {
		return fmt.Errorf("%w; run the same command again to resume", err)
	} else if err != nil {
		return err
	}
	return errors.Join(finishReports(app, run), c.conclude(app, tally, page))
}

// prepare finds the mistakes in paths before any time is spent.
func (c *Command) prepare(app *cli.App) (*eval.Evaluation, error) {
	if err := c.checkPaths(); err != nil {
		return nil, err
	}
	selection := eval.Selection{
		Dates: eval.Dates{Since: c.Since, Until: c.Until}, GroupBy: c.GroupBy, ByFile: len(c.Samples) > 1,
	}
	problems, err := eval.ReadProblems(c.Problems, app.Stdin, selection)
	if err != nil {
		return nil, fmt.Errorf("cannot read the problems: %w", err)
	}
	if c.Reference && problems.CountReferences() == 0 {
		problems.Close()
		return nil, fmt.Errorf("%s has no solutions: --reference looks for canonical_solution, code, solutions or patch",
			strings.Join(c.Problems, ", "))
	}
	run := &eval.Evaluation{
		Settings: c.settings(), Problems: problems, Repeat: c.Repeat, Stderr: app.Stderr, Noticef: app.Noticef,
		CacheFolder: cli.CacheFolder("expected"), Fresh: c.Fresh,
	}
	c.setSamples(app, run, c.Samples)
	return run, nil
}

// setSamples gives the run some of the files in turn or, with none, the reference solutions.
func (c *Command) setSamples(app *cli.App, run *eval.Evaluation, paths []string) {
	run.Rereadable = !slices.ContainsFunc(paths, func(path string) bool { return !dataset.Rereadable(path) })
	if c.Reference {
		run.Samples = run.Problems.References()
		return
	}
	run.Samples = func(yield func(*eval.Sample, error) bool) {
		for _, path := range paths {
			source := eval.Source{
				Path: path, Index: slices.Index(c.Samples, path), Stdin: app.Stdin, Field: c.CodeField,
				Replies: c.Extract,
			}
			empty := true
			for sample, err := range run.Problems.Samples(source) {
				if !yield(sample, err) || err != nil {
					return
				}
				empty = false
			}
			if empty {
				yield(nil, fmt.Errorf("%s has no samples to score", path))
				return
			}
		}
	}
}

func (c *Command) evaluate(ctx context.Context, app *cli.App, run *eval.Evaluation) (tally *eval.Tally, err error) {
	if run.Backend, err = c.backend(ctx, app, run.Problems); err != nil {
		return nil, err
	}
	defer func() { _ = run.Backend.Close() }()
	if c.Collect != "" {
		run.Stored = &eval.Stored{}
		defer run.Stored.Close()
		if err := c.collect(ctx, app, run.Stored); err != nil {
			return nil, err
		}
	}
	// Without -o each file has its own results, so that a later comparison keeps the verdicts of any of them.
	turns := [][]string{c.Samples}
	if c.Output == "" && !c.Reference {
		turns = slices.Collect(slices.Chunk(c.Samples, 1))
	}
	for _, paths := range turns {
		c.setSamples(app, run, paths)
		if run.Results, err = c.openResults(app, paths); err != nil {
			return nil, cli.Usagef("%w", err)
		}
		tally, err = run.Run(ctx)
		if run.Results != nil {
			err = cmp.Or(err, run.Results.Close())
		}
		if err != nil {
			return nil, err
		}
	}
	if tally.Samples == 0 {
		return nil, fmt.Errorf("%s has no samples to score", strings.Join(c.Samples, ", "))
	}
	if run.Stored != nil && run.Stored.Missed() > 0 {
		app.Noticef("batch %s had no verdict for %s with these files and flags; they ran now",
			c.Collect, english.Plural(run.Stored.Missed(), "sample", ""))
	}
	return tally, nil
}

// openResults returns nil if no results are written.
func (c *Command) openResults(app *cli.App, samples []string) (*batch.Results, error) {
	switch {
	case c.Output == "-":
		return batch.StreamResults(app.Stdout), nil
	case c.Output != "":
		results, err := batch.OpenResults(c.Output, c.Fresh, c.inputs()...)
		if records.Rereadable(c.Output) {
			c.written = append(c.written, c.Output)
		}
		return results, err
	case c.Reference || !dataset.Rereadable(samples[0]) || strings.HasPrefix(samples[0], "/dev/"):
		return nil, nil
	}
	path := defaultOutput(samples[0])
	results, err := batch.OpenResults(path, c.Fresh, c.inputs()...)
	if readOnly(err) {
		app.Noticef("no results are written (%v); choose a place with -o", err)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w (with -o)", err)
	}
	c.written = append(c.written, path)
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
		err = app.PrintJSON(tally.JSON(ks, cli.Version()))
	case c.Output == "-":
		_, err = fmt.Fprint(app.Stderr, tally.Text(ks))
	default:
		_, err = fmt.Fprint(app.Stdout, tally.Text(ks))
	}
	if c.Report != "" {
		err = cmp.Or(err, c.writeReport(page, tally, ks, warnings))
	}
	if err == nil && !tally.Complete() {
		err = fmt.Errorf("the score is incomplete: no verdict for %s", english.Plural(tally.Unscored, "sample", ""))
	}
	return err
}

func (c *Command) describe(run batch.Summary) string {
	text := fmt.Sprintf("took %v", run.Elapsed.Round(10*time.Millisecond))
	if run.Kept > 0 {
		text += fmt.Sprintf("; kept %s from an earlier run", english.Plural(run.Kept, "verdict", ""))
	}
	if len(c.written) > 0 {
		text += "; the results are in " + strings.Join(c.written, ", ")
	}
	return text
}
