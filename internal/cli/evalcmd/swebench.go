package evalcmd

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/internal/records"
)

// startReports has the run write the files of SWE-bench's harness, if its problems are that benchmark's.
func (c *Command) startReports(run *eval.Evaluation) (err error) {
	if len(run.Problems.Instances()) == 0 {
		return nil
	}
	run.RunID = c.runID
	run.Reports, err = swebench.NewReports(c.ReportDir)
	if err != nil {
		return cli.Usagef("%w; choose a place for SWE-bench's reports with --report-dir", err)
	}
	return nil
}

var dataSuffix = regexp.MustCompile(`(?i)\.(jsonl?(\.gz)?|parquet)$`)

// runID takes a file's place among the samples. Files that are compared never share an id.
func (c *Command) runID(file int) string {
	if c.Reference {
		return cmp.Or(c.RunID, "reference")
	}
	ids := make([]string, len(c.Samples))
	for i, path := range c.Samples {
		if path == records.Stdin {
			path = "stdin"
		}
		ids[i] = cmp.Or(c.RunID, dataSuffix.ReplaceAllString(filepath.Base(path), ""))
	}
	if slices.Contains(ids[:file], ids[file]) {
		return ids[file] + "-" + strconv.Itoa(file+1)
	}
	return ids[file]
}

func finishReports(app *cli.App, run *eval.Evaluation) error {
	if run.Reports == nil {
		return nil
	}
	paths, err := run.Reports.Finish(run.Problems.Instances())
	if err != nil {
		return fmt.Errorf("writing SWE-bench's reports: %w", err)
	}
	if len(paths) > 0 {
		app.Noticef("SWE-bench's report is in %s", strings.Join(paths, ", "))
	}
	return nil
}
