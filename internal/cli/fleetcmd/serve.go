package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
)

// Serve serves HTTP until it is interrupted.
type Serve struct {
	Listen               string   `env:"SANDQ_LISTEN" placeholder:"ADDR" default:"127.0.0.1:8080" help:"The address to listen on; by default ${default}. Any but loopback needs a token."`
	Token                string   `env:"SANDQ_TOKEN" placeholder:"TOKEN" help:"One bearer token that may do everything. Prefer the variable: other users can see a flag."`
	TokensFile           string   `env:"SANDQ_TOKENS_FILE" placeholder:"FILE" help:"A YAML file of tokens, each with its tenant, sandboxes and limits. Changes apply without a restart."`
	AllowUnauthenticated bool     `env:"SANDQ_ALLOW_UNAUTHENTICATED" help:"Listen beyond loopback with no token. Whoever can connect can then run code."`
	AllowHost            []string `env:"SANDQ_ALLOW_HOSTS" placeholder:"NAME" help:"A name, besides localhost, that a server with no token answers to."`

	PortDomain ports.Domain `env:"SANDQ_PORT_DOMAIN" placeholder:"DOMAIN" help:"Serve sessions' ports at https://PORT-ID.DOMAIN, behind a proxy of yours; by default at http://PORT-ID.localhost."`

	RequestMemory limits.Bytes      `env:"SANDQ_REQUEST_MEMORY" placeholder:"SIZE" default:"256MiB" help:"The most that large request bodies may add up to at once; by default ${default}."`
	KeepAlive     waiting.KeepAlive `env:"SANDQ_KEEP_ALIVE" placeholder:"HOW" enum:"continue,spaces,off" default:"continue" help:"How callers of /v1/score and /run_code are kept waiting: continue (the default), spaces or off."`
	DrainSeconds  limits.Seconds    `env:"SANDQ_DRAIN_SECONDS" placeholder:"N" default:"30" help:"How long waiting requests may go on after a signal; by default ${default}."`
	WaitSeconds   limits.Seconds    `env:"SANDQ_WAIT_SECONDS" placeholder:"N" help:"How long to keep trying Redis at start; by default it fails at once."`

	Pool  cli.PoolFlags `embed:""`
	Log   cli.LogFlags  `embed:""`
	Audit cli.AuditFlag `embed:""`

	// OnListening, if set, is told the server's URL.
	OnListening func(url string) `kong:"-"`
}

// Validate is called by kong.
func (c *Serve) Validate() error {
	switch {
	case c.RequestMemory < limits.MiB:
		return errors.New("--request-memory must be at least 1MiB")
	case c.DrainSeconds.Validate() != nil:
		return fmt.Errorf("--drain-seconds: %w", c.DrainSeconds.Validate())
	case c.WaitSeconds.Validate() != nil:
		return fmt.Errorf("--wait-seconds: %w", c.WaitSeconds.Validate())
	}
	return c.Pool.Validate()
}

// Run returns once the server has drained.
func (c *Serve) Run(ctx context.Context, app *cli.App) error {
	logger := app.Logger(c.Log)
	return app.WithAuditLog(c.Audit, logger, func(log *audit.Log) error { return c.serve(ctx, app, logger, log) })
}

func (c *Serve) serve(ctx context.Context, app *cli.App, logger *slog.Logger, auditLog *audit.Log) (err error) {
	config := httpapi.Config{
		AllowedHosts: c.AllowHost, RequestMemory: c.RequestMemory, DrainTime: c.DrainSeconds.Duration(),
		PortDomain: c.PortDomain, KeepAlive: c.KeepAlive, Version: cli.Version(), Logger: logger, Audit: auditLog,
	}
	if config.Tokens, err = c.tokens(); err != nil {
		return &cli.ExitError{Code: cli.ExitUsage, Err: err}
	}
	address, err := c.address(&config.Tokens, logger)
	if err != nil {
		return err
	}
	if c.TokensFile != "" {
		defer c.watchTokens(&config.Tokens, logger, auditLog)()
	}
	c.Pool.BuiltinRuntimes = true
	if config.Service, err = c.open(ctx, app, logger); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, config.Service.Close()) }()
	config.Runtimes = runtimesOf(ctx, app, config.Service, logger)
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}

	server := httpapi.New(config)
	app.OnSecondSignal(server.Abort)
	defer context.AfterFunc(ctx, func() { logger.Info("draining", "seconds", c.DrainSeconds) })()
	url := "http://" + listener.Addr().String()
	logger.Info("listening", "url", url, "dashboard", url+dashboard.PagePath, "tokens", len(config.Tokens.Grants()))
	if c.OnListening != nil {
		c.OnListening(url)
	}
	return server.Serve(ctx, listener)
}

func (c *Serve) tokens() (set tokens.Set, _ error) {
	if c.TokensFile != "" {
		if err := set.Load(c.TokensFile); err != nil {
			return set, err
		}
	}
	if c.Token != "" {
		if err := set.Add(strings.TrimSpace(c.Token), tokens.Grant{Name: "--token", Operator: true}); err != nil {
			return set, fmt.Errorf("--token or SANDQ_TOKEN: %w", err)
		}
	}
	return set, nil
}

// watchTokens reloads the file until stop is called, which is after any drain.
func (c *Serve) watchTokens(set *tokens.Set, logger *slog.Logger, auditLog *audit.Log) (stop func()) {
	reloaded := func(err error) {
		outcome := audit.OK
		if err != nil {
			outcome = audit.Refused
			logger.Error("the tokens file has changed and cannot be used, so the former tokens stay", "error", err)
		} else {
			logger.Info("reloaded the tokens", "tokens", len(set.Grants()), "guessable", set.Guessable())
		}
		if auditLog != nil {
			ctx, record := auditLog.Begin(context.Background(), "server", "reload-tokens")
			audit.NoteCaller(ctx, "", "", false)
			record.End(outcome)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { set.Watch(ctx, c.TokensFile, reloaded) })
	return func() {
		cancel()
		watching.Wait()
	}
}

// address resolves the name once, so that what is checked is what is bound.
func (c *Serve) address(set *tokens.Set, logger *slog.Logger) (*net.TCPAddr, error) {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	switch {
	case err != nil || c.Listen == "":
		return nil, cli.Usagef("--listen: cannot use %q; write a host and a port, such as 127.0.0.1:8080", c.Listen)
	case address.IP.IsLoopback():
	case set.Empty() && !c.AllowUnauthenticated:
		return nil, cli.Usagef("anybody who can reach %s could run code: set SANDQ_TOKEN or --tokens-file, "+
			"or pass --allow-unauthenticated if the network is trusted", c.Listen)
	case set.Empty():
		logger.Warn("there are no tokens: whoever can connect can run code")
	case set.Guessable():
		logger.Warn("a token is short enough to guess", "safe_length", tokens.SafeLength)
	}
	return address, nil
}

func (c *Serve) open(ctx context.Context, app *cli.App, logger *slog.Logger) (service.Service, error) {
	if app.Redis == "" {
		return c.openEmbedded(ctx, app)
	}
	giveUp := time.Now().Add(c.WaitSeconds.Duration())
	return retryOpen(ctx, giveUp, logger, "waiting for Redis", func() (service.Service, error) {
		queue, err := service.OpenQueue(ctx, app.StoreOptions(logger))
		if err != nil && !store.IsUnavailable(err) {
			err = backoff.Permanent(err)
		}
		return queue, err
	})
}

// openEmbedded opens every sandbox up front, since a request could not wait for its image to be pulled.
func (c *Serve) openEmbedded(ctx context.Context, app *cli.App) (service.Service, error) {
	defined, err := app.LoadConfig()
	if err != nil {
		return nil, err
	}
	embedded, err := app.Backend(ctx, c.Pool)
	if err != nil {
		return nil, err
	}
	for _, sandbox := range defined.Sandboxes {
		if _, err := embedded.Policy(ctx, sandbox.Name); err != nil {
			return nil, errors.Join(err, embedded.Close())
		}
	}
	return embedded, nil
}
