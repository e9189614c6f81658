package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(log *Log, action string) {
	ctx, record := log.Begin(context.Background(), "test", action)
	NoteCaller(ctx, "a", "", false)
	record.End(OK)
	synctest.Wait()
}

func TestTheLogFollowsItsNameThroughARotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "audit.jsonl")
		log, err := Open(path, nil, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		holds := func(path, action string) {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Regexp(t, `^\{"time":"[^"]+Z","action":"`+action+`"[^\n]*\}\n$`, string(text))
		}
		write(log, "first")
		require.NoError(t, os.Rename(path, path+".1"))
		write(log, "second")
		holds(path+".1", "first")
		holds(path, "second")
		require.NoError(t, os.Truncate(path, 0))
		write(log, "third")
		holds(path, "third")
		require.NoError(t, log.Close())
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode())
	})
}

// smallDisk takes only so many bytes.
type smallDisk struct {
	free    atomic.Int64
	written bytes.Buffer
}

func (d *smallDisk) Write(data []byte) (int, error) {
	n, _ := d.written.Write(data[:min(len(data), int(d.free.Load()))])
	if d.free.Add(-int64(n)); n < len(data) {
		return n, errors.New("no space left on device")
	}
	return n, nil
}

func TestLinesOutlastAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk smallDisk
		var said bytes.Buffer
		disk.free.Store(10)
		log, err := Open(Stdout, &disk, slog.New(slog.NewTextHandler(&said, nil)))
		require.NoError(t, err)
		write(log, "first")
		write(log, "second")
		time.Sleep(time.Minute)
		disk.free.Store(1 << 20)
		time.Sleep(time.Minute)
		disk.free.Store(0)
		write(log, "third")
		require.ErrorContains(t, log.Close(), "the end of the audit log is lost")
		assert.Regexp(t, `^.{10}\n\{.*"first".*\}\n\{.*"second".*\}\n$`, disk.written.String())
		assert.Regexp(t, `^.*no space left.*\n.*being written again.*\n.*no space left.*\n$`, said.String())
	})
}

func TestStrangersCannotFillTheDiskAndAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written bytes.Buffer
		log, err := Open(Stdout, &written, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		for range strangerBurst + 7 {
			_, record := log.Begin(t.Context(), "test", "guess")
			record.EndHTTP(http.StatusUnauthorized, false)
		}
		write(log, "known")
		require.NoError(t, log.Close())
		assert.Equal(t, strangerBurst, strings.Count(written.String(), `"outcome":"refused"`))
		assert.Regexp(t, `"action":"gap","lines":7\}\n.*"known"`, written.String())
	})
}

func TestALineIsBoundedAndStaysOneLine(t *testing.T) {
	var written bytes.Buffer
	log, err := Open(Stdout, &written, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	ctx, record := log.Begin(t.Context(), "test", "many")
	Note(ctx, "job", "\n\xff\""+strings.Repeat("é", 1<<20))
	for i := range 10 * maxList {
		Add(ctx, "paths", strconv.Itoa(i))
	}
	Fail(ctx, http.StatusBadGateway)
	record.EndHTTP(http.StatusOK, false)
	require.NoError(t, log.Close())
	var line struct {
		Job, Outcome string
		Paths        []string
	}
	require.NoError(t, json.Unmarshal(written.Bytes(), &line))
	assert.Less(t, len(line.Job), 2*maxValue)
	assert.Equal(t, []string{"…"}, line.Paths[maxList:])
	assert.Equal(t, "failed", line.Outcome)
}
