// Package tokens says who may use the HTTP server, and for what. No error or
// value that it returns holds a token's text.
package tokens

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/fleet"
)

// Grant is what the bearer of a token may do.
type Grant struct {
	// Name stands for the token in the audit log. It may be empty.
	Name string
	// Tenant is empty only for an operator, who then shares the command line's ids.
	Tenant string
	// Sandboxes lists those that its jobs may name; nil permits all.
	Sandboxes []string
	// MaxInFlight bounds the tenant's unfinished jobs; zero does not.
	MaxInFlight int
	// Operator opens the dashboard, which shows every tenant's work.
	Operator bool
	Quota    fleet.Quota

	// life ends when the token is removed from its file. It is nil for a token that cannot be.
	life *life
}

// Everything is the grant of any caller of a server with no tokens.
var Everything = &Grant{Operator: true}

// Permits reports whether the bearer may use the sandbox.
func (g *Grant) Permits(sandbox string) bool {
	return g.Sandboxes == nil || slices.Contains(g.Sandboxes, sandbox)
}

// Set holds tokens as hashes. The zero value is empty. Copies of one that is not share its tokens. It is safe to
// read while one goroutine changes it.
type Set struct {
	current *atomic.Pointer[state]
}

// state never changes once a [Set] has it.
type state struct {
	entries []entry
	// first has the first grant of each tenant.
	first map[string]*Grant
	// file is the digest of the file that was last loaded.
	file [sha256.Size]byte
}

func (s *Set) state() *state {
	if s.current == nil {
		return &state{}
	}
	return s.current.Load()
}

func (s *Set) publish(next *state) {
	if s.current == nil {
		s.current = &atomic.Pointer[state]{}
	}
	s.current.Store(next)
}

type entry struct {
	hash  [sha256.Size]byte
	grant *Grant
	short bool
}

// SafeLength is the length below which a token could be guessed.
const SafeLength = 16

var headerSafe = regexp.MustCompile(`^[!-~]{1,512}$`)

// Add gives a token its grant.
func (s *Set) Add(token string, grant Grant) error {
	next := *s.state()
	next.entries, next.first = slices.Clone(next.entries), maps.Clone(next.first)
	if err := next.add(token, grant); err != nil {
		return err
	}
	s.publish(&next)
	return nil
}

func (s *state) add(token string, grant Grant) error {
	if !headerSafe.MatchString(token) {
		return errors.New("a token is 1 to 512 ASCII characters with no spaces; `openssl rand -hex 24` makes a good one")
	}
	if grant.Name == token {
		return errors.New("a token's name goes into the audit log, so it must not be the token")
	}
	return s.enter(entry{sha256.Sum256([]byte(token)), &grant, len(token) < SafeLength})
}

func (s *state) enter(added entry) error {
	grant := added.grant
	switch {
	case slices.ContainsFunc(s.entries, func(other entry) bool { return other.hash == added.hash }):
		return errors.New("the same token is given twice")
	case grant.Tenant == "" && !grant.Operator:
		return errors.New("a token needs a tenant, unless it is an operator's")
	case grant.Tenant == "" && grant.otherLimit(Everything) != "":
		return fmt.Errorf("%s needs a tenant", grant.otherLimit(Everything))
	}
	if first := s.first[grant.Tenant]; first != nil && grant.otherLimit(first) != "" {
		return fmt.Errorf("the tokens of tenant %.60q must agree on %s, since their work is counted together",
			grant.Tenant, grant.otherLimit(first))
	} else if first == nil && grant.Tenant != "" {
		if s.first == nil {
			s.first = map[string]*Grant{}
		}
		s.first[grant.Tenant] = grant
	}
	s.entries = append(s.entries, added)
	return nil
}

// otherLimit names a limit in which two grants differ, if any.
func (g *Grant) otherLimit(other *Grant) string {
	switch {
	case g.MaxInFlight != other.MaxInFlight:
		return "max_in_flight"
	case g.Quota.MaxSessions != other.Quota.MaxSessions:
		return "max_sessions"
	case g.Quota.MaxSnapshotBytes != other.Quota.MaxSnapshotBytes:
		return "max_snapshot_bytes"
	case g.Quota.MaxBuilds != other.Quota.MaxBuilds:
		return "max_builds"
	}
	return ""
}

// Caller is the bearer of one of the set's grants, as a service knows it.
func (s *Set) Caller(grant *Grant, patience time.Duration) admit.Caller {
	return admit.Caller{
		Tenant: grant.Tenant, MaxInFlight: grant.MaxInFlight, Quota: grant.Quota, Patience: patience,
		Shares: grant.Tenant != "" && len(s.state().first) > 1,
	}
}

// Find returns the token's grant, or nil. The comparison takes constant time.
func (s *Set) Find(token string) (grant *Grant) {
	hash := sha256.Sum256([]byte(token))
	for _, entry := range s.state().entries {
		if subtle.ConstantTimeCompare(hash[:], entry.hash[:]) == 1 {
			grant = entry.grant
		}
	}
	return grant
}

// Bearer returns the token in a request's Authorization header, if any.
func Bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// Grants has one element for each token.
func (s *Set) Grants() []*Grant {
	entries := s.state().entries
	grants := make([]*Grant, len(entries))
	for i, entry := range entries {
		grants[i] = entry.grant
	}
	return grants
}

// Empty reports whether there is no token.
func (s *Set) Empty() bool { return len(s.state().entries) == 0 }

// Guessable reports whether some token is shorter than [SafeLength].
func (s *Set) Guessable() bool {
	return slices.ContainsFunc(s.state().entries, func(e entry) bool { return e.short })
}
