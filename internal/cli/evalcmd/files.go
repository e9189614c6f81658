package evalcmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/report"
	"github.com/sandq/sandq/internal/text/records"
)

// defaultSuffix follows the samples' whole name, as in openai/human-eval.
const defaultSuffix = "_results.jsonl"

func (c *Command) inputs() []string {
	if c.Reference {
		return []string{c.Problems}
	}
	return []string{c.Problems, c.Samples}
}

func (c *Command) checkPaths() error {
	for _, input := range c.inputs() {
		if err := records.Check(input); err != nil {
			return err
		}
	}
	if c.Report == "" {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(c.Report)); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	existing, _ := os.Stat(c.Report)
	isReport := func(path string) bool {
		other, err := os.Stat(path)
		return filepath.Clean(path) == filepath.Clean(c.Report) || (err == nil && os.SameFile(existing, other))
	}
	if slices.ContainsFunc(append(c.inputs(), cmp.Or(c.Output, c.Samples+defaultSuffix)), isReport) {
		return fmt.Errorf("--report would overwrite %s; choose another name", c.Report)
	}
	return nil
}

func readOnly(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

func (c *Command) writeReport(page *report.Report, tally *eval.Tally, ks []int, warnings []string) error {
	title := filepath.Base(cmp.Or(c.Samples, "Reference solutions")) + " on " + filepath.Base(c.Problems)
	var html bytes.Buffer
	if err := page.Write(&html, title, tally, ks, warnings); err != nil {
		return err
	}
	return os.WriteFile(c.Report, html.Bytes(), 0o666) //nolint:gosec // the umask decides, as for any output
}
