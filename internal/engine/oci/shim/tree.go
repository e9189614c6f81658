//go:build linux

package shim

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// StopTree stops a process and its descendants, and returns those that were running, even with an
// error. Parents come first: continue them last, and none sees that its child was stopped.
func StopTree(root int) (stopped []int, _ error) {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		tree, err := Tree(root)
		if err != nil {
			return stopped, err
		}
		settled := true
		for _, pid := range tree {
			// One that waits in the kernel, as for a stopped child of vfork, stops before it runs again.
			signalled := slices.Contains(stopped, pid)
			if !runs(pid, signalled) {
				continue
			}
			settled = false
			_ = unix.Kill(pid, unix.SIGSTOP)
			if !signalled {
				stopped = append(stopped, pid)
			}
			for tries := 0; tries < 100 && runs(pid, true); tries++ { // before its children
				time.Sleep(200 * time.Microsecond)
			}
		}
		if settled {
			return stopped, nil
		}
	}
	return stopped, errors.New("its processes would not stop")
}

func runs(pid int, signalled bool) bool {
	threads, _ := procfs.AllThreads(pid)
	return slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && !strings.Contains("TtZX", stat.State) && (stat.State != "D" || !signalled)
	})
}

// Tree lists a process and its descendants, parents first.
func Tree(root int) ([]int, error) {
	all, err := procfs.AllProcs()
	byParent := map[int][]int{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			byParent[stat.PPID] = append(byParent[stat.PPID], process.PID)
		}
	}
	tree := []int{root}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, byParent[tree[i]]...)
		delete(byParent, tree[i])
	}
	return tree, err
}
