//go:build linux

package shim

import (
	"errors"
	"slices"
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
			if !runs(pid) {
				continue
			}
			settled = false
			_ = unix.Kill(pid, unix.SIGSTOP)
			if !slices.Contains(stopped, pid) {
				stopped = append(stopped, pid)
			}
			// Wait a moment for it, but not for ever: a parent in vfork stops only after its child has gone on.
			for tries := 0; tries < 100 && runs(pid); tries++ {
				time.Sleep(200 * time.Microsecond)
			}
		}
		if settled {
			return stopped, nil
		}
	}
	return stopped, errors.New("its processes would not stop")
}

func runs(pid int) bool {
	threads, _ := procfs.AllThreads(pid)
	return slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && !slices.Contains([]string{"T", "t", "Z", "X"}, stat.State)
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
