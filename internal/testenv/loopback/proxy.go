package loopback

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy stands between clients and a server on this host, and can fail as a network does.
type Proxy struct {
	// Addr is where it listens: a host and port, or a socket's path.
	Addr string

	target      atomic.Pointer[string]
	delay       atomic.Int64
	listener    net.Listener
	tasks       sync.WaitGroup
	lose, fatal atomic.Pointer[[]byte]

	requests, connections, carried atomic.Int64

	mu               sync.Mutex // guards the rest
	thawed           *sync.Cond
	refusing, frozen bool
	// open has a function that breaks each connection made since the last cut.
	open []context.CancelFunc
	// bytesLeft, if positive, is how many more bytes pass before a cut.
	bytesLeft int
	// rate, if positive, is in bytes a second. freeAt is when all that the link has taken will have crossed.
	rate   int
	freeAt time.Time
}

// NewProxy adds the delay to each of the server's replies and messages.
func NewProxy(target string, delay time.Duration) (*Proxy, error) {
	return listen("tcp", "127.0.0.1:0", target, delay)
}

// NewSocketProxy listens at path, for a server on a Unix socket.
func NewSocketProxy(path, target string) (*Proxy, error) { return listen("unix", path, target, 0) }

func listen(network, address, target string, delay time.Duration) (*Proxy, error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), listener: listener}
	p.thawed = sync.NewCond(&p.mu)
	p.SetTarget(target)
	p.SetDelay(delay)
	p.tasks.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connections.Add(1)
			p.tasks.Go(func() { p.serve(client.(socket)) })
		}
	})
	return p, nil
}

// URL is Addr as a base_url.
func (p *Proxy) URL() string { return p.listener.Addr().Network() + "://" + p.Addr }

// SetTarget sends new connections to another server. Open ones stay where they are.
func (p *Proxy) SetTarget(target string) { p.target.Store(&target) }

// SetDelay changes the delay of the replies that come from now on.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// SetRate makes all connections share a link of so many bytes a second.
func (p *Proxy) SetRate(rate int) { p.change(func() { p.rate = rate }) }

// Carried counts the bytes of both directions.
func (p *Proxy) Carried() int { return int(p.carried.Load()) }

// cross waits for the bytes' turn on the link.
func (p *Proxy) cross(count int) {
	p.carried.Add(int64(count))
	p.mu.Lock()
	if now := time.Now(); p.rate > 0 {
		if p.freeAt.Before(now) {
			p.freeAt = now
		}
		p.freeAt = p.freeAt.Add(time.Duration(count) * time.Second / time.Duration(p.rate))
	}
	due := p.freeAt
	p.mu.Unlock()
	time.Sleep(time.Until(due))
}

func (p *Proxy) change(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.thawed.Broadcast()
}

func (p *Proxy) breakAll() {
	for _, end := range p.open {
		end()
	}
	p.open = nil
}

// Cut breaks every connection; new ones work.
func (p *Proxy) Cut() { p.change(p.breakAll) }

// CutAfter cuts once about that many more bytes have passed.
func (p *Proxy) CutAfter(bytes int) { p.change(func() { p.bytesLeft = bytes }) }

// Partition breaks every connection, and new ones too until Heal.
func (p *Proxy) Partition() {
	p.change(func() {
		p.refusing, p.frozen = true, false
		p.breakAll()
	})
}

// Freeze keeps every connection open, and passes nothing on until Heal.
func (p *Proxy) Freeze() { p.change(func() { p.refusing, p.frozen = false, true }) }

// Heal ends a partition or a freeze. What was sent during a freeze then arrives.
func (p *Proxy) Heal() { p.change(func() { p.refusing, p.frozen = false, false }) }

// LoseReply breaks the connection of the next reply that holds the text, in
// place of delivering it.
func (p *Proxy) LoseReply(text string) { p.lose.Store(new([]byte(text))) }

// DieBefore begins a partition in place of delivering the next request that holds
// the text. To the server, the client has crashed just before it.
func (p *Proxy) DieBefore(text string) { p.fatal.Store(new([]byte(text))) }

// Partitioned reports whether a partition lasts.
func (p *Proxy) Partitioned() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refusing
}

// Requests counts clients' writes, which is about their round trips.
func (p *Proxy) Requests() int { return int(p.requests.Load()) }

// Connections counts those that clients have opened.
func (p *Proxy) Connections() int { return int(p.connections.Load()) }

// Close returns once all connections are closed.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Partition()
	p.tasks.Wait()
}

// socket is a connection whose directions end apart, as Docker's streams need.
type socket interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
}

func (p *Proxy) serve(client socket) {
	defer func() { _ = client.Close() }()
	dialed, err := net.Dial(p.listener.Addr().Network(), *p.target.Load())
	if err != nil {
		return
	}
	server := dialed.(socket)
	ctx, end := context.WithCancel(context.Background())
	defer end()
	context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })
	p.change(func() {
		p.open = append(p.open, end)
		if p.refusing {
			end()
		}
	})
	var directions sync.WaitGroup
	directions.Go(func() {
		p.forward(ctx, server, client, func(request []byte) time.Duration {
			if isAwaited(&p.fatal, request) {
				p.Partition()
			} else {
				p.requests.Add(1)
			}
			return 0
		})
	})
	p.forward(ctx, client, server, func(reply []byte) time.Duration {
		if isAwaited(&p.lose, reply) {
			end()
		}
		return time.Duration(p.delay.Load())
	})
	directions.Wait()
}

// isAwaited reports whether data holds the text, and if so forgets that.
func isAwaited(text *atomic.Pointer[[]byte], data []byte) bool {
	awaited := text.Load()
	return awaited != nil && bytes.Contains(data, *awaited) && text.CompareAndSwap(awaited, nil)
}

type packet struct {
	data []byte
	due  time.Time
}

// forward copies one direction. inspect sees each packet first, and says how long it is on its way.
func (p *Proxy) forward(ctx context.Context, to, from socket, inspect func([]byte) time.Duration) {
	packets := make(chan packet, 256)
	p.tasks.Go(func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			p.admit(n)
			p.cross(n)
			if err != nil {
				return
			}
			delay := inspect(buffer[:n])
			if ctx.Err() != nil {
				return
			}
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	})
	for next := range packets {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.data); err != nil {
			_ = from.CloseRead()
		}
	}
	_ = to.CloseWrite()
}

// admit waits out a freeze, and counts bytes towards [Proxy.CutAfter].
func (p *Proxy) admit(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.frozen {
		p.thawed.Wait()
	}
	if p.bytesLeft > 0 && p.bytesLeft <= count {
		p.breakAll()
	}
	p.bytesLeft = max(0, p.bytesLeft-count)
}
