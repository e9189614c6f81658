package store

import (
	"context"
	"time"

	"github.com/sandq/sandq/jobs"
)

var endingsScript = script("endings")

// Ending says that a session or invocation has lost its container.
type Ending struct {
	Key      string        `json:"key"`
	Tenant   string        `json:"tenant,omitempty"`
	Sandbox  string        `json:"sandbox"`
	Identity jobs.Identity `json:"identity"`
	Worker   string        `json:"worker"`
	// Why is closed, idle or expired, or for a loss evicted, broken or worker_lost.
	Why string `json:"why"`
	// Ended is when Redis learned of it.
	Ended time.Time `json:"ended,omitzero"`
}

// History is what has lately happened to one session or invocation, the latest first.
type History struct {
	Jobs    []RecentJob `json:"jobs"`
	Endings []Ending    `json:"endings"`
}

// NoteEndings adds to their scopes' histories.
func (m *Member) NoteEndings(ctx context.Context, endings []Ending) error {
	return m.store.run(ctx, endingsScript, encode(endings)).Err()
}

// History has a scope's last 100 jobs and endings, for as long as a result is kept.
func (s *Store) History(ctx context.Context, key string) (History, error) {
	return s.readHistory(ctx, s.key("history", key))
}

// Losses lists the last 200 sessions and invocations that lost their container unintentionally.
func (s *Store) Losses(ctx context.Context) ([]Ending, error) {
	history, err := s.readHistory(ctx, s.key("losses"))
	return history.Endings, err
}

func (s *Store) readHistory(ctx context.Context, key string) (History, error) {
	history := History{Jobs: []RecentJob{}, Endings: []Ending{}}
	lines, err := s.client.LRange(ctx, key, 0, -1).Result()
	for _, line := range lines {
		var stored struct {
			Ending
			At int64 `json:"at"`
		}
		if err := decode(line, &stored); err != nil {
			return history, err
		}
		if stored.Ended = time.UnixMilli(stored.At).UTC(); stored.Why != "" {
			history.Endings = append(history.Endings, stored.Ending)
			continue
		}
		job, err := readRecentJob(line)
		if err != nil {
			return history, err
		}
		history.Jobs = append(history.Jobs, job)
	}
	return history, err
}

// UnfinishedJob is a running or waiting job of a session or invocation.
type UnfinishedJob struct {
	Ref     Ref    `json:"ref"`
	ID      string `json:"id"`
	Running bool   `json:"running"`
}

// UnfinishedJobs lists the first 50 of a scope's, in order.
func (s *Store) UnfinishedJobs(ctx context.Context, key string) ([]UnfinishedJob, error) {
	refs, err := s.client.LRange(ctx, s.key("lane", key), 0, 49).Result()
	unfinished := []UnfinishedJob{}
	for _, ref := range refs {
		var job head
		f, err := fields(s.client.HMGet(ctx, s.key("job", ref), "head", "state"))
		if err != nil {
			return nil, err
		} else if decode(f[0], &job) == nil {
			unfinished = append(unfinished, UnfinishedJob{job.Ref, job.ID, f[1] == string(Running)})
		}
	}
	return unfinished, err
}
