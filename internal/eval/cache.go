package eval

import (
	"container/list"
	"sync"

	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/limits"
)

// cacheBytes bounds the problems in memory, beyond the one that was asked for last.
const cacheBytes = 64 * limits.MiB

// cache holds the problems that were used most recently.
type cache struct {
	mu     sync.Mutex
	recent list.List // of *cached, the newest first
	byTask map[*task]*list.Element
	size   limits.Bytes
}

type cached struct {
	task    *task
	problem *format.Problem
	size    limits.Bytes
}

// load is safe for concurrent use. The problem must not be changed.
func (ps *Problems) load(t *task) (*format.Problem, error) {
	c := &ps.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.byTask[t]; element != nil {
		c.recent.MoveToFront(element)
		return element.Value.(*cached).problem, nil
	}
	_, problem, err := ps.read(t)
	if err != nil {
		return nil, err
	}
	for c.size > cacheBytes {
		oldest := c.recent.Remove(c.recent.Back()).(*cached)
		delete(c.byTask, oldest.task)
		c.size -= oldest.size
	}
	if c.byTask == nil {
		c.byTask = map[*task]*list.Element{}
	}
	entry := &cached{t, problem, sizeOf(problem)}
	c.byTask[t] = c.recent.PushFront(entry)
	c.size += entry.size
	return problem, nil
}

func sizeOf(problem *format.Problem) limits.Bytes {
	const perCase = 128
	size := limits.Bytes(len(problem.Prompt) + len(problem.Needs))
	for _, job := range problem.Tests.Jobs(judge.Code{}, judge.Options{}) {
		size += job.InputBytes() + limits.Bytes(len(job.Code)+perCase*len(job.Tests))
	}
	for _, reference := range problem.References {
		size += limits.Bytes(len(reference.Text))
	}
	return size
}
