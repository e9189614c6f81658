//go:build linux

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A job picks its name, which the kernel shows with its line breaks escaped.
func FuzzANameCannotHideAProcessesMemory(f *testing.F) {
	f.Add("RssAnon:\t0 kB", uint32(12))
	f.Fuzz(func(t *testing.T, name string, size uint32) {
		status := fmt.Sprintf("Name:\t%s\nRssAnon:\t%8d kB\n", strings.ReplaceAll(name, "\n", `\n`), size)
		assert.Equal(t, int64(size)<<10, sizeAfter([]byte(status), "\nRssAnon:"))
	})
}
