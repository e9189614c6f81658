package egress

import (
	"bufio"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/sandq/sandq/jobs"
)

// MaxConnections is how many connections a proxy serves at once; more wait.
const MaxConnections = 256

const answerTimeout = 10 * time.Second

//go:embed python/egress_bootstrap.py
var bootstrap string

//go:embed python/*.py
var source embed.FS

// modules are in dependency order.
var modules = []string{"egress_rules", "egress_http", "egress_relay", "egress_proxy"}

// Command is the proxy's argv. The proxy is standard-library Python, so that it runs on any engine
// without a binary of ours. The command is only a bootstrap: the modules and the secrets arrive on
// stdin, and the proxy exits when that closes.
func Command() []string { return []string{"python3", "-I", "-c", bootstrap} }

// Proxy is the worker's end of a running proxy's stream. Each request is one line of JSON, and so
// is each answer.
type Proxy struct {
	// Port is the one on which the proxy listens.
	Port uint16

	mu      sync.Mutex // one question at a time
	stdin   io.Writer
	answers *bufio.Scanner
	abort   func()
}

// Start sets up a process that runs [Command], to serve one client address.
// abort must unblock the stream.
func (p *Policy) Start(ctx context.Context, stream io.ReadWriter, abort func(), listen netip.AddrPort, client netip.Addr) (*Proxy, error) {
	defer context.AfterFunc(ctx, abort)()
	var sources [][2]string
	for _, name := range modules {
		text, err := source.ReadFile("python/" + name + ".py")
		if err != nil {
			return nil, err
		}
		sources = append(sources, [2]string{name, string(text)})
	}
	proxy := &Proxy{stdin: stream, answers: bufio.NewScanner(stream), abort: abort}
	if err := proxy.ask(map[string]any{
		"modules": sources, "rules": p.rules, "guarded": p.guarded, "roots": p.roots,
		"address": listen.Addr(), "port": listen.Port(), "client": client, "connections": MaxConnections,
	}, &proxy.Port); err != nil {
		return nil, fmt.Errorf("it did not start: %w", cmp.Or(ctx.Err(), err))
	}
	return proxy, nil
}

// Denials lists the connections refused since the last call. The proxy records a denial before it
// answers the client, so the list is complete once a job has ended.
func (p *Proxy) Denials() (denials []jobs.Denial, err error) {
	defer time.AfterFunc(answerTimeout, p.abort).Stop()
	err = p.ask(nil, &denials)
	return denials, err
}

func (p *Proxy) ask(question, answer any) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := json.NewEncoder(p.stdin).Encode(question); err != nil {
		return err
	}
	if !p.answers.Scan() {
		return cmp.Or(p.answers.Err(), io.ErrUnexpectedEOF)
	}
	return json.Unmarshal(p.answers.Bytes(), answer)
}
