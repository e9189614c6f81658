// Package tokens says who may use the HTTP server, and for what. No error or
// value that it returns holds a token's text.
package tokens

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Grant is what the bearer of a token may do.
type Grant struct {
	// Tenant is empty only for an operator, who then shares the command line's ids.
	Tenant string
	// Sandboxes lists those that its jobs may name; nil permits all.
	Sandboxes []string
	// MaxInFlight bounds the tenant's unfinished jobs; zero does not.
	MaxInFlight int
	// Operator opens the dashboard, which shows every tenant's work.
	Operator bool
}

// Everything is the grant of any caller of a server with no tokens.
var Everything = &Grant{Operator: true}

// Permits reports whether the bearer may use the sandbox.
func (g *Grant) Permits(sandbox string) bool {
	return g.Sandboxes == nil || slices.Contains(g.Sandboxes, sandbox)
}

// Set holds tokens as hashes. The zero value is empty.
type Set struct {
	entries []entry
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
	switch {
	case !headerSafe.MatchString(token):
		return errors.New("a token is 1 to 512 ASCII characters with no spaces; `openssl rand -hex 24` makes a good one")
	case s.Find(token) != nil:
		return errors.New("the same token is given twice")
	case grant.Tenant == "" && !grant.Operator:
		return errors.New("a token needs a tenant, unless it is an operator's")
	case grant.Tenant == "" && grant.MaxInFlight > 0:
		return errors.New("max_in_flight needs a tenant")
	}
	for _, other := range s.entries {
		if other.grant.Tenant == grant.Tenant && other.grant.MaxInFlight != grant.MaxInFlight {
			return fmt.Errorf("the tokens of tenant %.60q must agree on max_in_flight, "+
				"since its jobs are counted together", grant.Tenant)
		}
	}
	s.entries = append(s.entries, entry{sha256.Sum256([]byte(token)), &grant, len(token) < SafeLength})
	return nil
}

// Find returns the token's grant, or nil. The comparison takes constant time.
func (s *Set) Find(token string) (grant *Grant) {
	hash := sha256.Sum256([]byte(token))
	for i := range s.entries {
		if subtle.ConstantTimeCompare(hash[:], s.entries[i].hash[:]) == 1 {
			grant = s.entries[i].grant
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
	grants := make([]*Grant, len(s.entries))
	for i, entry := range s.entries {
		grants[i] = entry.grant
	}
	return grants
}

// Empty reports whether there is no token.
func (s *Set) Empty() bool { return len(s.entries) == 0 }

// Guessable reports whether some token is shorter than [SafeLength].
func (s *Set) Guessable() bool {
	return slices.ContainsFunc(s.entries, func(e entry) bool { return e.short })
}
