package egress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"
)

const (
	copyBytes    = 64 << 10
	setupTimeout = 30 * time.Second
	idleTimeout  = time.Hour
)

// silent keeps what jobs send out of the worker's log.
var silent = log.New(io.Discard, "", 0)

// serveOne reads one request from a connection, and returns once that is answered and closed.
func serveOne(ctx context.Context, conn net.Conn, handler http.HandlerFunc) {
	bounded, done, hijacked := boundHead(conn), make(chan struct{}), false
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked {
					close(done)
				}
			}()
			bounded.lift()
			handler(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			hijacked = state == http.StateHijacked
			if state == http.StateClosed {
				close(done)
			}
		},
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: setupTimeout, DisableGeneralOptionsHandler: true, ErrorLog: silent,
	}
	server.SetKeepAlivesEnabled(false)
	_ = server.Serve(&onlyConn{Conn: bounded}) // it returns at once, and the connection goes on
	<-done
	_ = conn.Close()
}

// onlyConn is a listener that has one connection.
type onlyConn struct {
	net.Conn
	accepted bool
}

func (l *onlyConn) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.Conn, nil
}

func (l *onlyConn) Close() error   { return nil }
func (l *onlyConn) Addr() net.Addr { return l.LocalAddr() }

func refuse(w http.ResponseWriter, status int, reason string) {
	http.Error(w, "sandq egress proxy: "+reason, status)
}

// establish answers a CONNECT, and returns the client's end of the tunnel.
func establish(w http.ResponseWriter) (net.Conn, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n") // if it fails, so does the next read
	return &readingFrom{conn, io.MultiReader(bytes.NewReader(early), conn)}, nil
}

// readingFrom is a connection that is read through another reader.
type readingFrom struct {
	net.Conn
	reader io.Reader
}

func (c *readingFrom) Read(buffer []byte) (int, error) { return c.reader.Read(buffer) }
func (c *readingFrom) CloseWrite() error               { return closeWrite(c.Conn) }

// forward sends a request over a connection that has been checked, and streams the reply. It follows no
// redirect. secrets are by placeholder.
func forward(w http.ResponseWriter, r *http.Request, server net.Conn, host string, secrets map[string]string) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") { // HTTP/2 could name another host
		r.Header.Del("Upgrade")
	}
	echoes := insert(r, secrets)
	bounded := boundHead(maskConn(server, echoes))
	proxy := &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.Scheme, out.URL.Host, out.Host = "http", "checked", host
			out.URL.RawQuery = r.URL.RawQuery // as it came, even if Go cannot parse it
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				out.Header[name] = r.Header[name]
			}
			if len(secrets) > 0 { // a compressed reply could not be searched
				out.Header.Set("Accept-Encoding", "identity")
			}
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return bounded, nil },
			DisableKeepAlives: true, DisableCompression: true,
		},
		ModifyResponse: func(reply *http.Response) error {
			bounded.lift()
			maskChunks(reply, echoes)
			w.Header()["Content-Type"] = nil // or one would be guessed
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if len(secrets) > 0 { // the error might quote one
				err = errors.New("the host gave no valid reply")
			}
			refuse(w, http.StatusBadGateway, host+": "+err.Error())
		},
		FlushInterval: -1, ErrorLog: silent, BufferPool: fullFrames{},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always can
	proxy.ServeHTTP(w, r)
}

// fullFrames makes buffers that fill a frame of the supervisor's stream. The default fills half of one.
type fullFrames struct{}

func (fullFrames) Get() []byte { return make([]byte, copyBytes) }
func (fullFrames) Put([]byte)  {}

// watched is a connection to a server that puts off a timer whenever bytes pass.
type watched struct {
	net.Conn
	idle *time.Timer
}

// watch closes the server's connection with the client's, and resets the client's once it has been idle
// for long. release closes the server's.
func watch(client Conn, server net.Conn) (_ net.Conn, release func()) {
	idle := time.AfterFunc(idleTimeout, client.Reset)
	stop := context.AfterFunc(client.Context(), func() { _ = server.Close() })
	return &watched{server, idle}, func() {
		stop()
		idle.Stop()
		_ = server.Close()
	}
}

func (c *watched) Read(buffer []byte) (int, error) { return c.passed(c.Conn.Read(buffer)) }
func (c *watched) Write(data []byte) (int, error)  { return c.passed(c.Conn.Write(data)) }
func (c *watched) CloseWrite() error               { return closeWrite(c.Conn) }

func (c *watched) passed(n int, err error) (int, error) {
	if c.idle.Stop() {
		c.idle.Reset(idleTimeout)
	}
	return n, err
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
