package store

import "github.com/sandq/sandq/jobs"

// TaskQueue is one of the asynq queues that a worker serves.
type TaskQueue struct {
	Name string
	// Sandbox is empty for a queue of the worker's own.
	Sandbox string
	// Rank is its priority's place in [jobs.Priorities], the most urgent being 0.
	Rank int
}

// PendingKey is asynq's list of the queue's tasks, of which we only read the length. If asynq
// renames it, workers fall back on asynq's own polling, and a test fails.
func (q TaskQueue) PendingKey() string { return "asynq:{" + q.Name + "}:pending" }

// PausedKey exists while the queue is paused.
func (q TaskQueue) PausedKey() string { return "asynq:{" + q.Name + "}:paused" }

// Inbox is the asynq queue in which any client may put a job's JSON.
func (s *Store) Inbox() string { return s.key("inbox") }

func (s *Store) queuesOf(source, sandbox string) (queues []TaskQueue) {
	for rank, priority := range jobs.Priorities() {
		queues = append(queues, TaskQueue{Name: s.key(source, string(priority)), Sandbox: sandbox, Rank: rank})
	}
	return queues
}
