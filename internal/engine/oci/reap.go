//go:build linux

package oci

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/engine/oci/shim"
)

var errSpared = errors.New("another worker may resume it")

// Reap removes what dead workers left; sandbox.Sandbox.Reap has the rules.
func (s *Sandbox) Reap(_ context.Context, alive func(worker string) bool) (int, error) {
	living := map[string]bool{s.host.Worker: true}
	return sweep(s.host.EngineDir, func(r *record, held bool) bool {
		if r.Instance != s.host.Instance || r.Deployment != s.host.Deployment {
			return false
		}
		if _, asked := living[r.Worker]; !asked {
			living[r.Worker] = alive(r.Worker)
		}
		return !held || !living[r.Worker]
	})
}

// sweep removes the containers that have ended with no process left to remove them, whosever they were, and
// those that are abandoned unless they can be resumed. It returns their number.
func sweep(dir string, abandoned func(r *record, held bool) bool) (removed int, _ error) {
	folders, err := listFolders(dir)
	for _, f := range folders {
		if !f.condemnIf(abandoned) {
			continue
		}
		if failure := f.remove(); failure != nil {
			err = errors.Join(err, failure)
		} else {
			removed++
		}
	}
	return removed, err
}

// condemnIf reports whether the folder is to be removed. If so, no worker can lease its container any more.
func (f folder) condemnIf(abandoned func(r *record, held bool) bool) bool {
	if f.job() != f { // a service goes with its job's container
		return !exists(string(f.job())) && exists(string(f))
	}
	r, err := f.record()
	if err != nil { // it is being made or removed, unless that was cut short
		info, err := os.Stat(string(f))
		return err == nil && time.Since(info.ModTime()) > time.Minute && !f.held()
	}
	held, running := f.held(), f.init().running()
	if !held {
		f.thaw(r, nil)
	}
	return f.passToken(func(token string) (string, error) {
		_, protected := ownerOf(token)
		if (!held && !running) || (!protected && abandoned(r, held)) {
			return condemned, nil
		}
		return "", errSpared
	}) == nil
}

// These are the shim's.
var (
	// usedDirs has the engine folders in which it has started containers.
	usedDirs      sync.Map
	parentAtStart = os.Getppid()
)

// removeOnceLeft waits for the container's end, and removes it if no worker will, as after a lease has run out.
func (f folder) removeOnceLeft() {
	shim.AwaitOrphan(f.init().pid())
	if f.condemnIf(func(*record, bool) bool { return false }) {
		_ = f.remove()
	}
}

// sweepAfterWorker runs in the shim, so that even a worker that was killed leaves nothing.
func sweepAfterWorker() {
	// Its locks have gone once it has.
	for waited := 0; os.Getppid() == parentAtStart && waited < 1000; waited++ {
		time.Sleep(time.Millisecond)
	}
	for dir := range usedDirs.Range {
		_, _ = sweep(dir.(string), func(_ *record, held bool) bool { return !held })
	}
}
