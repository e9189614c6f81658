package egress

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// shortestMasked: masking anything shorter would damage replies that merely happen to hold it.
	shortestMasked = 8
	// longestHold is how long bytes that may be the start of a secret wait for the rest of it.
	longestHold = time.Second
)

// insert puts secrets into a request's headers and query. It returns the forms in which a reply might
// echo them, the longest first.
func insert(r *http.Request, secrets map[string]string) (echoes []string) {
	if len(secrets) == 0 {
		return nil
	}
	var plain, escaped []string
	for placeholder, secret := range secrets {
		inQuery := strings.ReplaceAll(url.QueryEscape(secret), "+", "%20")
		plain, escaped = append(plain, placeholder, secret), append(escaped, placeholder, inQuery)
		echoes = append(echoes, secret, inQuery)
	}
	replacer := strings.NewReplacer(plain...)
	r.URL.RawQuery = strings.NewReplacer(escaped...).Replace(r.URL.RawQuery)
	for _, values := range r.Header {
		for i := range values {
			values[i] = replacer.Replace(values[i])
		}
	}
	if user, password, basic := r.BasicAuth(); basic {
		if login := replacer.Replace(user + ":" + password); login != user+":"+password {
			encoded := base64.StdEncoding.EncodeToString([]byte(login))
			r.Header.Set("Authorization", "Basic "+encoded)
			echoes = append(echoes, encoded)
		}
	}
	slices.SortFunc(echoes, func(a, b string) int { return len(b) - len(a) })
	return slices.DeleteFunc(echoes, func(echo string) bool { return len(echo) < shortestMasked })
}

func blank(text string, secrets []string) string {
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
	}
	return text
}

// maskConn blanks secrets out of all that a server sends: heads, bodies, trailers and WebSocket messages.
func maskConn(server net.Conn, secrets []string) net.Conn {
	if len(secrets) == 0 {
		return server
	}
	return &readingFrom{server, &mask{source: server, secrets: secrets, setDeadline: server.SetReadDeadline}}
}

// maskChunks blanks the secrets that [maskConn] misses because the end of a chunk divides them.
func maskChunks(reply *http.Response, secrets []string) {
	if len(secrets) > 0 && len(reply.TransferEncoding) > 0 && reply.StatusCode != http.StatusSwitchingProtocols {
		reply.Body = struct {
			io.Reader
			io.Closer
		}{&mask{source: reply.Body, secrets: secrets}, reply.Body}
	}
}

// mask blanks secrets out of a stream, keeping its length, even if they arrive in pieces.
type mask struct {
	source  io.Reader
	secrets []string
	// setDeadline, if there is one, bounds the wait for the rest of a secret: the server may be waiting too.
	setDeadline func(time.Time) error
	// ready may be passed on, and held may be the start of a secret.
	ready   bytes.Buffer
	held    string
	failure error
}

func (m *mask) Read(buffer []byte) (int, error) {
	for m.ready.Len() == 0 && len(buffer) > 0 {
		if m.failure != nil {
			return 0, m.failure
		}
		m.fill(buffer)
	}
	return m.ready.Read(buffer)
}

func (m *mask) fill(scratch []byte) {
	if m.held != "" && m.setDeadline != nil {
		_ = m.setDeadline(time.Now().Add(longestHold))
		defer func() { _ = m.setDeadline(time.Time{}) }()
	}
	n, err := m.source.Read(scratch)
	text := blank(m.held+string(scratch[:n]), m.secrets)
	cut := len(text)
	if err == nil {
		cut = m.unfinished(text)
	} else if !errors.Is(err, os.ErrDeadlineExceeded) {
		m.failure = err
	}
	m.ready.WriteString(text[:cut])
	m.held = text[cut:]
}

// unfinished is where the longest end of the text begins that is the start of a secret.
func (m *mask) unfinished(text string) int {
	for at := max(0, len(text)-len(m.secrets[0])); at < len(text); at++ {
		if slices.ContainsFunc(m.secrets, func(secret string) bool { return strings.HasPrefix(secret, text[at:]) }) {
			return at
		}
	}
	return len(text)
}
