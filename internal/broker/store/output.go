package store

import (
	"context"
	"fmt"
	"regexp"

	"github.com/sandq/sandq/jobs"
)

// Event is a stored piece of live output.
type Event struct {
	// ID is "attempt-number". A job that runs again starts its output again,
	// under the next attempt.
	ID string
	jobs.Chunk
}

var eventID = regexp.MustCompile(`^\d{1,9}-\d{1,18}$`)

// IsEventID reports whether text has the form of an [Event]'s ID.
func IsEventID(text string) bool { return eventID.MatchString(text) }

// AppendOutput stores chunks of live output. sent is how many this claim has stored before.
func (m *Member) AppendOutput(ctx context.Context, claim *Claim, sent int, chunks []jobs.Chunk) error {
	args := []any{claim.Ref, m.id, claim.Token}
	for i, chunk := range chunks {
		args = append(args, fmt.Sprintf("%d-%d", claim.Attempt, sent+i+1), chunk.Stream, chunk.Data)
	}
	return m.store.run(ctx, outputScript, args...).Err()
}

// Output returns the next few events after the one with the given id, or the first ones if that is
// empty. An empty list means that there are no more for now.
func (s *Store) Output(ctx context.Context, ref Ref, after string) ([]Event, error) {
	start := "-"
	if after != "" {
		start = "(" + after
	}
	messages, err := s.client.XRangeN(ctx, s.key("output", string(ref)), start, "+", 32).Result()
	events := make([]Event, 0, len(messages))
	for _, message := range messages {
		for stream, data := range message.Values {
			events = append(events, Event{message.ID, jobs.Chunk{Stream: stream, Data: []byte(data.(string))}})
		}
	}
	return events, err
}
