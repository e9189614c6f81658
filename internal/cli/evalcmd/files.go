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
	"strings"
	"syscall"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/report"
)

// defaultSuffix follows the samples' whole name, as in openai/human-eval.
const defaultSuffix = "_results.jsonl"

func (c *Command) inputs() []string { return slices.Concat(c.Problems, c.Samples) }

// defaultOutput is beside the samples, even if they are a folder.
func defaultOutput(samples string) string {
	if name := filepath.Base(samples); name == "." || name == ".." {
		whole, _ := filepath.Abs(samples)
		return whole + defaultSuffix
	}
	return strings.TrimRight(samples, "/") + defaultSuffix
}

func (c *Command) checkPaths() error {
	inputs, err := dataset.Files(c.inputs()...)
	if err != nil {
		return err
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
	others := append(inputs, c.Output)
	for _, samples := range c.Samples {
		others = append(others, defaultOutput(samples))
	}
	if slices.ContainsFunc(others, isReport) {
		return fmt.Errorf("--report would overwrite %s; choose another name", c.Report)
	}
	return nil
}

func readOnly(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

func (c *Command) writeReport(page *report.Report, tally *eval.Tally, ks []int, warnings []string) error {
	var names []string
	for _, samples := range c.Samples {
		names = append(names, filepath.Base(samples))
	}
	title := cmp.Or(strings.Join(names, ", "), "Reference solutions") + " on " + filepath.Base(c.Problems[0])
	var html bytes.Buffer
	if err := page.Write(&html, title, cli.Version(), tally, ks, warnings); err != nil {
		return err
	}
	return os.WriteFile(c.Report, html.Bytes(), 0o666) //nolint:gosec // the umask decides, as for any output
}
