package pool

import (
	"context"
	"fmt"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

// Network returns the rules that are in force for a session: its own, or else its sandbox's.
func (p *Pool) Network(key string) (jobs.Network, error) {
	s, record := p.sessions.find(key)
	if !record.Held() {
		return jobs.Network{}, ErrNoSession
	}
	if own := rulesOf(&record); own != nil {
		return *own, nil
	}
	return jobs.Network{Policy: s.sandbox.definition.NetworkPolicy, AllowedHosts: s.sandbox.definition.AllowedHosts}, nil
}

// SetNetwork gives a session rules of its own, and closes the connections that they do not allow. Nil
// gives it its sandbox's again. The rules are part of its lease; a session with none gets one that has
// no lifetime. Rules that are wider than the sandbox's, or cannot be enforced, get a [*jobs.FieldError].
func (p *Pool) SetNetwork(ctx context.Context, key string, network *jobs.Network) (err error) {
	s, record := p.sessions.find(key)
	if !record.Held() {
		return ErrNoSession
	}
	if network != nil {
		if err := s.sandbox.CheckNetwork(network); err != nil {
			return err
		}
	}
	unleased := false
	s.change(func(record *sessions.Record) {
		if !record.Held() {
			err = ErrNoSession
			return
		}
		unleased = record.Lease == nil
		err = s.setNetwork(network)
	})
	if err != nil || !unleased {
		return err
	}
	return s.keep(ctx)
}

// setNetwork is called under the table's lock, so the record and the container never disagree.
func (s *session) setNetwork(network *jobs.Network) error {
	if s.container != nil {
		if err := s.container.SetNetwork(network); err != nil {
			return err
		}
	}
	if s.record.Lease == nil {
		s.record.Lease = s.lease()
		s.begin() // for the grace of a lease with no lifetime
	}
	lease := *s.record.Lease
	lease.Network, lease.ForMove = narrowing(network), false
	s.record.Lease = &lease
	s.record.Version++
	return nil
}

// narrowing is nil for rules that take nothing away.
func narrowing(network *jobs.Network) *jobs.Network {
	if network == nil || network.Policy == jobs.NetworkUnrestricted {
		return nil
	}
	return network
}

// rulesOf returns a session's own rules, or nil. They outlast a lost container, and end with a close.
func rulesOf(record *sessions.Record) *jobs.Network {
	if record.Lease == nil || record.State == sessions.Closed {
		return nil
	}
	return record.Lease.Network
}

// askedNetwork returns the rules that the job gives its session, or nil.
func (r *run) askedNetwork() *jobs.Network {
	if r.job.Lease == nil {
		return nil
	}
	return r.job.Lease.Network
}

// firstRules are those of a container that the job starts after the former one.
func (r *run) firstRules(former *sessions.Record) *jobs.Network {
	if asked := r.askedNetwork(); asked != nil {
		return narrowing(asked)
	}
	return rulesOf(former)
}

// hearProxy takes what the container's proxy has to say of the steps that have just ended.
func (r *run) hearProxy() {
	c := r.held.Container
	r.result.Denials = append(r.result.Denials, c.Denials()...)
	if err := c.ProxyShortage(); err != nil {
		r.networkFault = err
	}
}

// doubtForNetwork withholds the verdict of a job that may have failed only through a fault of ours.
func (r *run) doubtForNetwork() error {
	result := &r.result
	succeeded := result.Status == jobs.Succeeded && (result.Passed == nil || *result.Passed)
	if r.networkFault == nil || succeeded {
		return nil
	}
	result.Passed = nil
	return fmt.Errorf("the job did not succeed, perhaps for want of a network: %w", r.networkFault)
}
