package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// TaskType is that of every task: in the inbox it holds a job, and elsewhere it points to one.
const TaskType = "sandq:job"

const (
	// taskTimeout is beyond any job's. A job's own clock is what ends it.
	taskTimeout = 30 * 24 * time.Hour
	// taskRetries lets asynq recover a dead worker's task, so that a live one can drop it.
	taskRetries = 25
)

// Task names an asynq task. Its ID is its job's ref, with a number after a dot
// from the job's second task on.
type Task struct{ Queue, ID string }

func (t Task) ref() Ref { return Ref(t.ID[:min(len(t.ID), refLength)]) }

func tasksOf(reply any) (tasks []Task) {
	for fields := range slices.Chunk(reply.([]any), 2) {
		tasks = append(tasks, Task{fields[0].(string), fields[1].(string)})
	}
	return tasks
}

// errands is what scripts have left for Go to do in asynq.
type errands struct {
	enqueue, delete, check []Task
	done                   chan struct{}
}

// courier runs errands in the order in which they come, all that wait at once.
// One that fails is left to the sweep, as after a crash.
type courier struct {
	store *Store
	// asynq belongs to the one goroutine that is running errands.
	asynq *together

	mu      sync.Mutex
	next    *errands
	running bool
}

// add returns a channel that closes once the errands have been tried.
func (c *courier) add(more errands) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = &errands{done: make(chan struct{})}
	}
	next := c.next
	next.enqueue, next.delete, next.check = append(next.enqueue, more.enqueue...), append(next.delete, more.delete...), append(next.check, more.check...)
	if !c.running {
		c.running = true
		go c.run()
	}
	return next.done
}

func (c *courier) run() {
	for {
		c.mu.Lock()
		now := c.next
		c.next, c.running = nil, now != nil
		c.mu.Unlock()
		if now == nil {
			return
		}
		c.deliver(context.Background(), now)
		c.check(context.Background(), now.check)
		close(now.done)
	}
}

func (c *courier) deliver(ctx context.Context, e *errands) {
	calls, added := make([]func(), 0, len(e.enqueue)+len(e.delete)), map[string]int{}
	var failure error
	for _, task := range e.enqueue {
		added[task.Queue]++
		calls = append(calls, func() {
			_, err := c.asynq.client.EnqueueContext(ctx, asynq.NewTask(TaskType, nil),
				asynq.Queue(task.Queue), asynq.TaskID(task.ID), asynq.Timeout(taskTimeout), asynq.MaxRetry(taskRetries))
			if err != nil && !errors.Is(err, asynq.ErrTaskIDConflict) { // a conflict is a repeat
				failure = err
			}
		})
	}
	for _, task := range e.delete {
		// One that stays is dropped at its claim.
		calls = append(calls, func() { _ = c.asynq.inspector.DeleteTask(task.Queue, task.ID) })
	}
	c.asynq.do(ctx, calls, func(pipe redis.Pipeliner) {
		if len(added) == 0 {
			return
		}
		args := []any{c.store.prefix, string(NoticeWake) + string(e.enqueue[0].ref())}
		for queue, count := range added {
			args = append(args, queue, count)
		}
		wakeScript.Eval(ctx, pipe, nil, args...)
	})
	if failure != nil {
		c.store.logger.Debug("could not enqueue a task; the sweep will try again", "error", failure)
	}
}

// check gives a job a new task if the one that it has is not pending.
func (c *courier) check(ctx context.Context, tasks []Task) {
	var lost []any
	calls := make([]func(), len(tasks))
	forgotten := false
	for i, task := range tasks {
		calls[i] = func() {
			info, err := c.asynq.inspector.GetTaskInfo(task.Queue, task.ID)
			noQueue := errors.Is(err, asynq.ErrQueueNotFound)
			if noQueue || errors.Is(err, asynq.ErrTaskNotFound) || err == nil && info.State != asynq.TaskStatePending {
				lost, forgotten = append(lost, task.Queue, task.ID), forgotten || noQueue
			}
		}
	}
	c.asynq.do(ctx, calls, func(redis.Pipeliner) {})
	if forgotten { // an asynq client lists each queue only once in its life
		c.asynq = newTogether(c.store.client)
	}
	if len(lost) > 0 {
		c.store.start(ctx, resendScript, lost...)
	}
}
