package sessioncmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
)

// PortForward is the grammar of "sandq port-forward".
type PortForward struct {
	Session target     `embed:""`
	Ports   []portPair `arg:"" name:"local:port" help:"A port on this machine's loopback, and the session's. PORT alone is both; :PORT picks a free one."`
}

type portPair struct{ local, remote uint16 }

// UnmarshalText is called by kong.
func (p *portPair) UnmarshalText(text []byte) error {
	localText, remoteText, both := strings.Cut(string(text), ":")
	if !both {
		remoteText = localText
	}
	if localText == "" {
		localText = "0"
	}
	local, localErr := strconv.ParseUint(localText, 10, 16)
	remote, remoteErr := strconv.ParseUint(remoteText, 10, 16)
	if localErr != nil || remoteErr != nil || remote == 0 {
		return fmt.Errorf("%.40q: write LOCAL:PORT with ports from 1 to 65535, such as 8080:3000", text)
	}
	*p = portPair{uint16(local), uint16(remote)}
	return nil
}

// Run forwards until it is interrupted, or a connection finds that the session has ended.
func (c *PortForward) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) error {
		f := &forwarder{app: app, queue: queue, session: session}
		ctx, f.stop = context.WithCancelCause(ctx)
		defer f.tasks.Wait()
		for _, pair := range c.Ports {
			if err := f.listen(ctx, pair); err != nil {
				f.stop(err)
			}
		}
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

type forwarder struct {
	app     *cli.App
	queue   *service.Queue
	session fleet.Session
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup
}

func (f *forwarder) listen(ctx context.Context, pair portPair) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.local)})
	if err != nil {
		return fmt.Errorf("%w; choose another local port, or write :%d for a free one", err, pair.remote)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	f.tasks.Go(func() {
		for {
			local, err := listener.AcceptTCP()
			if err != nil {
				f.stop(err)
				return
			}
			f.tasks.Go(func() { f.forward(ctx, local, int(pair.remote)) })
		}
	})
	_, err = fmt.Fprintf(f.app.Stdout, "%s -> %d\n", listener.Addr(), pair.remote)
	return err
}

func (f *forwarder) forward(ctx context.Context, local *net.TCPConn, port int) {
	defer local.Close()
	remote, err := f.queue.DialPort(ctx, service.Caller{Tenant: f.session.Tenant}, f.session, port)
	if err == nil {
		join(ctx, local, remote)
		return
	}
	_ = local.SetLinger(0)
	if errors.Is(err, fleet.ErrNotFound) {
		f.stop(err)
	} else if ctx.Err() == nil {
		f.app.Noticef("port %d: %v", port, err)
	}
}

// join copies both ways until both have ended. If the session's end breaks, the local one is reset, so that its
// program does not take what it has read for all that there was.
func join(ctx context.Context, local *net.TCPConn, remote *tunnel.Conn) {
	defer remote.Close()
	reset := func() {
		_ = local.SetLinger(0)
		_ = local.Close()
		_ = remote.Close()
	}
	defer context.AfterFunc(ctx, reset)()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		_, err := io.Copy(remote, local)
		if err == nil {
			_ = remote.CloseWrite() // a fault shows in the other direction
		} else if !errors.Is(err, tunnel.ErrNotTaken) { // then the port's answer may still be on its way
			reset()
		}
	})
	if _, err := io.Copy(local, remote); err != nil {
		reset()
		return
	}
	_ = local.CloseWrite()
}
