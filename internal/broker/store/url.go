package store

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A command that takes longer than this is sent again on a new connection.
const networkTimeout = 3 * time.Second

// endpoint is a parsed URL.
type endpoint struct {
	address string // safe to show
	// name also tells the databases at one address apart.
	name    string
	connect func() *redis.Client
}

func parseURL(text string) (endpoint, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return endpoint{}, errors.New("no Redis is configured: give its URL with --redis or SANDQ_REDIS")
	}
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	// The parser's own errors quote the URL, password and all. An unescaped
	// "/", "?" or "#" would also move part of a password into what we show.
	parsed, err := url.Parse(text)
	if err != nil || parsed.User == nil && strings.Contains(text, "@") && !parsed.Query().Has("master_name") ||
		parsed.Fragment != "" || strings.Contains(parsed.Path, "@") {
		return endpoint{}, errors.New(
			"the Redis URL is malformed: write redis://[:PASSWORD@]HOST[:PORT][/DB], and percent-encode the password",
		)
	}
	query := parsed.Query()
	files := tlsFiles{query.Get("ca_file"), query.Get("cert_file"), query.Get("key_file")}
	for _, name := range []string{"ca_file", "cert_file", "key_file"} {
		query.Del(name)
	}
	parsed.RawQuery = query.Encode()
	parse := standalone
	if query.Has("master_name") {
		parse = sentinel
	}
	result, err := parse(parsed.String(), files)
	if err != nil {
		return endpoint{}, fmt.Errorf("the Redis URL: %w", err)
	}
	return result, nil
}

// Both kinds of client speak RESP2, where go-redis does not look for pushed
// messages before each reply, and dial once, since callers have their own backoff.

func standalone(text string, files tlsFiles) (endpoint, error) {
	options, err := redis.ParseURL(text)
	if err != nil {
		return endpoint{}, err
	}
	options.Protocol, options.DialerRetries, options.ContextTimeoutEnabled, options.DisableIdentity = 2, 1, true, true
	options.DialTimeout = cmp.Or(options.DialTimeout, networkTimeout)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, networkTimeout)
	connect := func() *redis.Client { return redis.NewClient(new(*options)) }
	return endpoint{options.Addr, fmt.Sprint(options.Addr, "/", options.DB), connect}, files.apply(options.TLSConfig)
}

func sentinel(text string, files tlsFiles) (endpoint, error) {
	options, err := redis.ParseFailoverURL(text)
	if err != nil {
		return endpoint{}, err
	}
	if options.MasterName == "" || options.RouteByLatency || options.RouteRandomly || options.ReplicaOnly {
		return endpoint{}, errors.New("master_name must name a master, and replicas cannot be used")
	}
	options.Protocol, options.DialerRetries, options.ContextTimeoutEnabled, options.DisableIdentity = 2, 1, true, true
	options.DialTimeout = cmp.Or(options.DialTimeout, networkTimeout)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, networkTimeout)
	if options.TLSConfig != nil {
		options.TLSConfig.ServerName = "" // each server is checked against its own address, not the first Sentinel's
	}
	connect := func() *redis.Client {
		own := *options
		own.SentinelAddrs = append([]string(nil), options.SentinelAddrs...)
		return redis.NewFailoverClient(&own)
	}
	address := strings.Join(options.SentinelAddrs, ", ") + " (Sentinel)"
	name := fmt.Sprint(address, "/", options.MasterName, "/", options.DB)
	return endpoint{address, name, connect}, files.apply(options.TLSConfig)
}

type tlsFiles struct{ authority, certificate, key string }

func (f tlsFiles) apply(config *tls.Config) error {
	if config == nil && f != (tlsFiles{}) {
		return errors.New("ca_file, cert_file and key_file need rediss://")
	}
	if f.authority != "" {
		pem, err := os.ReadFile(f.authority)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s holds no PEM certificate", f.authority)
		}
	}
	if f.certificate != "" || f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.certificate, f.key)
		if err != nil {
			return fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
