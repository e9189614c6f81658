package supervisor

import (
	"context"
	"sync"
	"time"
)

// stopper ends one exchange early, at most once, and never the one after it.
type stopper struct {
	conn *Conn
	once sync.Once
	// writing is held while the request is sent.
	writing  sync.Mutex
	watchdog *time.Timer
	unwatch  func() bool
}

// begin sends the request, and has the end of the context stop it.
func (s *stopper) begin(ctx context.Context, request, stdin []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.unwatch = context.AfterFunc(ctx, s.stop)
	s.conn.used = true
	if len(stdin) <= largestFrame { // one message costs less than a copy this small
		request, stdin = append(request, stdin...), nil
	}
	_, err := s.conn.stdin.Write(request)
	if err == nil && stdin != nil {
		_, err = s.conn.stdin.Write(stdin)
	}
	return err
}

func (s *stopper) stop() {
	s.once.Do(func() {
		s.watchdog = time.AfterFunc(grace, s.conn.abort)
		s.writing.Lock()
		defer s.writing.Unlock()
		_, _ = s.conn.stdin.Write(stopRequest) // a broken stream fails the read too
	})
}

func (s *stopper) finish() {
	s.unwatch()
	s.once.Do(func() {})
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
}
