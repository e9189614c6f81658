// Package store is all that sandq keeps in Redis: the keys, the stored formats
// and the Lua scripts that move a job from one state to the next. Each step is
// one script, timed by Redis's clock and safe to send twice. A job that is
// ready to run also has a task in asynq, which only asynq's client writes.
// docs/reference/queue.md lays out the keys.
package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/text"
)

// Options say which deployment to open.
type Options struct {
	// URL is redis:// or rediss://; with a master_name parameter it names Sentinels.
	URL string
	// Instance is the key prefix; empty means "default".
	Instance string
	// StateDir is where a worker keeps its [journal]. If it is empty there is none.
	StateDir string
	// Logger may be nil.
	Logger *slog.Logger
}

// Store is one instance's data in one Redis. It is safe for concurrent use.
type Store struct {
	client *redis.Client
	// bulk shares client's connections, and allows time for large values.
	bulk       *redis.Client
	endpoint   endpoint
	prefix     string
	logger     *slog.Logger
	outage     outage
	taskWriter *taskWriter
	coalescer  *coalescer
	found      atomic.Pointer[deployment]
	caller     *caller
	journal    journal
}

var instanceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// Open connects, and fails at once if Redis does not answer; see [IsUnavailable]. No
// error holds the URL's password.
func Open(ctx context.Context, options Options) (*Store, error) {
	instance := cmp.Or(options.Instance, "default")
	if !instanceName.MatchString(instance) {
		return nil, fmt.Errorf("instance %.80q: use up to 63 letters, digits, dots, dashes and underscores", instance)
	}
	endpoint, err := parseURL(options.URL)
	if err != nil {
		return nil, err
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	client := endpoint.connect()
	s := &Store{
		client: client, bulk: client.WithTimeout(2 * time.Minute), endpoint: endpoint,
		prefix: "sandq:" + instance + ":", logger: logger, coalescer: &coalescer{client: client},
	}
	s.taskWriter = &taskWriter{store: s, asynq: newAsynqPipeline(client)}
	s.caller = newCaller(s)
	if options.StateDir != "" {
		s.journal.folder = filepath.Join(options.StateDir, "journal-"+text.Digest(endpoint.name, instance)[:16])
		s.journal.warn = func(err error) {
			logger.Warn("cannot keep a journal of leased sessions; set XDG_STATE_HOME to a writable folder", "error", err)
		}
	}
	if err := s.Ping(ctx); err != nil {
		_ = client.Close()
		return nil, err
	}
	return s, nil
}

// Close sends the pending asynq operations, and then closes the connections.
func (s *Store) Close() error {
	s.caller.close()
	<-s.taskWriter.add(taskOps{})
	return s.client.Close()
}

// Logger is never nil.
func (s *Store) Logger() *slog.Logger { return s.logger }

// NewClient returns another client of the same Redis, which the caller closes.
func (s *Store) NewClient() *redis.Client { return s.endpoint.connect() }

// Ping returns an error that says what to do if Redis does not answer.
func (s *Store) Ping(ctx context.Context) error {
	err := s.client.Ping(ctx).Err()
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err):
		return fmt.Errorf("cannot log in to Redis at %s: %w; put the password in the URL, as in redis://:PASSWORD@HOST",
			s.endpoint.address, err)
	default:
		return fmt.Errorf("cannot reach Redis at %s: %w; start it, or correct --redis or SANDQ_REDIS", s.endpoint.address,
			err)
	}
}

// deployment is what a starting worker found in Redis. It keeps that, in case Redis forgets it before the worker joins.
type deployment struct {
	id, generation string
	workers        []string
}

// Deployment identifies this instance in this Redis, whatever URL leads to it. Its first answer stands.
func (s *Store) Deployment(ctx context.Context) (string, error) {
	if s.found.Load() == nil {
		proposed := s.journal.read(deploymentFile)
		if proposed == "" {
			proposed = uuid.NewString()
		}
		returned, err := s.run(ctx, deploymentScript, args{"proposed": proposed}).Result()
		if err != nil {
			return "", err
		}
		f := replyOf(returned)
		s.found.CompareAndSwap(nil, &deployment{f.text("id"), f.text("generation"), f.texts("workers")})
		s.journal.write(deploymentFile, []byte(s.found.Load().id))
	}
	return s.found.Load().id, nil
}

func (s *Store) key(parts ...string) string { return s.prefix + strings.Join(parts, ":") }

// sized picks the client whose timeout suits a command of so many bytes.
func (s *Store) sized(size int) *redis.Client {
	if size > chunkBytes {
		return s.bulk
	}
	return s.client
}

// number reads a stored integer; an absent one is zero.
func number(text string) int {
	value, _ := strconv.Atoi(text)
	return value
}

// moment reads a stored time in milliseconds; an absent one is the zero time.
func moment(text string) time.Time {
	ms, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(int64(ms)).UTC()
}
