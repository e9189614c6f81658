package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/sandq/sandq/jobs"
)

const maxDenials = 64

// Conn is a job's connection to the proxy.
type Conn interface {
	net.Conn
	// Context ends once the connection is closed or reset.
	Context() context.Context
	// Reset closes it so that the job sees an error. It does not block.
	Reset()
}

// Proxy is the HTTP proxy of one container. It is safe for concurrent use.
type Proxy struct {
	policy *Policy
	secret string

	mu sync.Mutex // guards the rest
	// narrowed means that the session's own rules apply too.
	narrowed bool
	rules    []Rule
	admitted map[Conn]destination
	denials  []jobs.Denial
	shortage error
	// identities are by host.
	identities map[string]*tls.Certificate
}

// NewProxy makes the proxy of the container whose secret was given to [Policy.Trust].
func (p *Policy) NewProxy(secret string) *Proxy {
	return &Proxy{policy: p, secret: secret, admitted: map[Conn]destination{}, identities: map[string]*tls.Certificate{}}
}

// Narrow allows only what both the rules and the policy do, and resets all other connections.
func (p *Proxy) Narrow(rules []Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.narrowed, p.rules = true, rules
	for client, to := range p.admitted {
		if !to.listedIn(rules) {
			p.note(client, to, noLongerListed)
			client.Reset()
		}
	}
}

// Widen allows all that the policy does.
func (p *Proxy) Widen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.narrowed, p.rules = false, nil
}

// Denials lists the connections refused since the last call. The proxy records a denial before it
// answers the client, so the list is complete once a job has ended.
func (p *Proxy) Denials() (denials []jobs.Denial) {
	p.mu.Lock()
	defer p.mu.Unlock()
	denials, p.denials = p.denials, nil
	return denials
}

// Shortage returns why a connection has failed since the last call, if the worker lacked the means for it.
func (p *Proxy) Shortage() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err, p.shortage = p.shortage, nil
	return err
}

// note records a failure, unless the client has gone: it may have been an earlier job's. The caller holds mu.
func (p *Proxy) note(client Conn, to destination, why error) {
	denial := jobs.Denial{Host: to.String(), Reason: why.Error()}
	switch {
	case client.Context().Err() != nil:
	case isShortage(why):
		p.shortage = why
	case isRefusal(why) && len(p.denials) < maxDenials && !slices.Contains(p.denials, denial):
		p.denials = append(p.denials, denial)
	}
}

// Serve answers the one request of a connection, and closes it.
func (p *Proxy) Serve(client Conn) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.admitted, client)
	}()
	serveOne(client.Context(), client, func(w http.ResponseWriter, r *http.Request) {
		to, ok := destinationOf(r)
		if !ok {
			refuse(w, http.StatusBadRequest, "a proxy takes CONNECT host:port, or an http:// URL")
			return
		}
		err := p.answer(w, r, client, to)
		if err == nil {
			return
		}
		p.mu.Lock()
		p.note(client, to, err)
		p.mu.Unlock()
		status := http.StatusBadGateway
		if isRefusal(err) {
			status = http.StatusForbidden
		}
		refuse(w, status, fmt.Sprintf("%v: %v", to, err))
	})
}

func (p *Proxy) admit(client Conn, to destination) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.policy.allows(to) || (p.narrowed && !to.listedIn(p.rules)) {
		return false
	}
	p.admitted[client] = to
	return true
}

// answer returns an error only if it has sent nothing.
func (p *Proxy) answer(w http.ResponseWriter, r *http.Request, client Conn, to destination) error {
	if !p.admit(client, to) {
		return notListed
	}
	ctx := client.Context() // the request's own ends as soon as the client has no more to send
	server, err := p.policy.connect(ctx, to)
	if err != nil {
		return err
	}
	server, release := watch(client, server)
	defer release()
	switch {
	case r.Method != http.MethodConnect:
		forward(w, r, server, to.authority(80), nil)
		return nil
	case p.policy.guarded[to.host] != nil:
		return p.intercept(ctx, w, server, to)
	}
	inner, err := establish(w)
	if err == nil {
		relay(inner, server)
	}
	return err
}

// relay copies both ways until the server has finished.
func relay(client, server net.Conn) {
	var uploading sync.WaitGroup
	uploading.Go(func() {
		_, _ = io.Copy(server, client)
		_ = closeWrite(server)
	})
	_, _ = io.CopyBuffer(client, server, make([]byte, copyBytes))
	_, _ = client.Close(), server.Close()
	uploading.Wait()
}

// intercept decrypts a tunnel, to put credentials in its request.
func (p *Proxy) intercept(ctx context.Context, w http.ResponseWriter, plain net.Conn, to destination) error {
	certificate, err := p.identity(to.host)
	if err != nil {
		return err
	}
	// The server is verified before anything is accepted from the client.
	server := tls.Client(plain, &tls.Config{ServerName: to.host, RootCAs: p.policy.verifier})
	greeting, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	if err := server.HandshakeContext(greeting); err != nil {
		return err
	}
	inner, err := establish(w)
	if err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{*certificate}, NextProtos: []string{"http/1.1"}}
	serveOne(ctx, tls.Server(inner, config), func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodTrace || r.Method == http.MethodConnect || r.RequestURI[0] != '/' {
			refuse(w, http.StatusBadRequest, "this request cannot carry a credential")
			return
		}
		forward(w, r, server, to.authority(443), p.policy.guarded[to.host])
	})
	return nil
}

func (p *Proxy) identity(host string) (_ *tls.Certificate, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.identities[host] == nil {
		p.identities[host], err = identity(p.secret, host)
	}
	return p.identities[host], err
}
