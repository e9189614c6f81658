package pulls

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/distribution/reference"

	"github.com/sandq/sandq/internal/imageinfo"
)

// longestRateLimit is how long one pull keeps retrying while it is rate limited.
const longestRateLimit = 15 * time.Minute

// rateLimited matches a registry's 429. Docker passes that on only as text, without the status
// code or Retry-After, and with the containerd image store only the registry's own words.
var rateLimited = regexp.MustCompile(
	`(?i)toomanyrequests|too many requests|rate (?:limit|exceeded)|\b(?:status|code|HTTP):? 429\b`)

// pause is the backoff state of a rate-limited registry, shared by all pulls from it.
type pause struct {
	backoff backoff.ExponentialBackOff
	until   time.Time
	reason  string
}

// Pull calls pull, again and again while the registry rate limits it, and keeps the image's status
// meanwhile. Until pull returns, the image is not evicted.
func (s *Store[Image]) Pull(ctx context.Context, name string, pull func() error) (err error) {
	defer func() { s.finish(imageinfo.Canonical(name), err) }()
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return err
	}
	registry, canonical := reference.Domain(named), reference.FamiliarString(named)
	for giveUp := time.Now().Add(longestRateLimit); ; {
		if wait, reason := s.pauseOf(registry); wait > 0 {
			s.setStatus(canonical, imageinfo.RateLimited, reason)
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		s.setStatus(canonical, imageinfo.Pulling, "")
		err := pull()
		if err == nil {
			s.mu.Lock()
			delete(s.pauses, registry)
			s.mu.Unlock()
		}
		if err == nil || !rateLimited.MatchString(err.Error()) || time.Now().After(giveUp) {
			return err
		}
		s.extendPause(registry, err)
	}
}

func (s *Store[Image]) pauseOf(registry string) (wait time.Duration, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pauses[registry]; p != nil {
		return time.Until(p.until), p.reason
	}
	return 0, ""
}

// extendPause takes the next backoff step, unless a pause is running: concurrent refusals count as one.
func (s *Store[Image]) extendPause(registry string, refusal error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pauses[registry]
	if p == nil {
		p = &pause{backoff: backoff.ExponentialBackOff{
			InitialInterval: time.Second, MaxInterval: 5 * time.Minute, Multiplier: 2, RandomizationFactor: 0.3,
		}}
		s.pauses[registry] = p
	}
	if time.Now().After(p.until) {
		wait := p.backoff.NextBackOff()
		p.until, p.reason = time.Now().Add(wait), fmt.Sprintf("%.300s", refusal)
		s.Logger.Warn("a registry's rate limit was reached", "registry", registry, "pause", wait.Round(time.Second/10))
	}
}

// explain adds the registry's message to an error, if the pull is being rate limited.
func (s *Store[Image]) explain(name string, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if status := s.statuses[imageinfo.Canonical(name)]; status.State == imageinfo.RateLimited {
		return fmt.Errorf("%w; the registry said: %s", err, status.Error)
	}
	return err
}
