package eval

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/jobs"
)

// Detach uploads the samples' jobs instead of running them. It returns how many
// jobs there were, and a summary of those that cannot run.
func (e *Evaluation) Detach(
	ctx context.Context, id uuid.UUID, upload func() (batch.Upload, error),
) (int, batch.Summary, error) {
	r, err := e.newRun(ctx)
	if err != nil {
		return 0, batch.Summary{}, err
	}
	if err := r.startReferences(ctx); err != nil {
		return 0, batch.Summary{}, err
	}
	defer func() { _ = r.expected.close() }()
	<-r.expected.ended
	if r.expected.err != nil {
		return 0, batch.Summary{}, r.expected.err
	}
	to, err := upload() // only now, since an idle upload expires
	if err != nil {
		return 0, batch.Summary{}, err
	}
	everyPart := func(items []batch.Item[*Sample]) []batch.Item[*Sample] {
		if items[0].Value.emptyPatch() {
			return nil
		}
		return items
	}
	all := batch.Batch[*Sample]{Backend: e.Backend, Stderr: e.Stderr, Items: r.stream(everyPart)}
	return all.Detach(ctx, id, to)
}

// Stored holds the results of a detached evaluation until their samples come up.
// The zero value is empty.
type Stored struct {
	results spool
	// image, if known, is the sandbox's. A result from another is not used.
	image string

	mu     sync.Mutex
	byPart map[partKey]span
	// missed has the samples of which some job had no usable result.
	missed map[string]bool
}

type partKey struct {
	sample string
	part   int
}

// Add keeps a result if it is a sample's verdict. It must not be called during a run.
func (s *Stored) Add(result *jobs.Result) error {
	note := noteOf(result.Metadata)
	if note.Key == "" || !result.Status.IsVerdict() {
		return nil
	}
	if s.byPart == nil {
		s.byPart = map[partKey]span{}
	}
	text, err := json.Marshal(result)
	if err == nil {
		s.byPart[partKey{note.Key, note.Part}], err = s.results.add(text)
	}
	return err
}

// Close removes the temporary file.
func (s *Stored) Close() { s.results.close() }

// Missed counts the samples that had to run again, in whole or in part. It must not be called during a run.
func (s *Stored) Missed() int { return len(s.missed) }

// take gives each result once, so that asking again runs the job.
func (s *Stored) take(note note) (result jobs.Result, found bool, err error) {
	if s == nil {
		return result, false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	result, found, err = s.remove(partKey{note.Key, note.Part})
	if !found && note.Key != "" {
		if s.missed == nil {
			s.missed = map[string]bool{}
		}
		s.missed[note.Key] = true
	}
	return result, found, err
}

func (s *Stored) remove(key partKey) (result jobs.Result, usable bool, _ error) {
	place, found := s.byPart[key]
	if !found {
		return result, false, nil
	}
	delete(s.byPart, key)
	text, err := s.results.read(place)
	if err != nil {
		return result, false, err
	}
	if err := json.Unmarshal(text, &result); err != nil {
		return result, false, err
	}
	return result, s.image == "" || result.Sandbox.Image == "" || result.Sandbox.Image == s.image, nil
}
