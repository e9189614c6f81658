package egress

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// trustVariables are those through which common tools take root certificates.
var trustVariables = []string{
	"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT",
	"CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT",
}

// Secret is a value that jobs may send to one host, and know only by a placeholder.
type Secret struct {
	Name, Host, Value string
}

// Policy is the configuration that is sent to a sandbox's proxies. It holds secrets.
type Policy struct {
	rules []Rule
	// guarded has the hosts whose TLS the proxy intercepts, to replace placeholders with secrets.
	guarded map[string]*guardedHost
	// placeholders are in NAME=value form.
	placeholders []string
	roots        string
	authority    string
}

type guardedHost struct {
	// Identity is a certificate and its key, in PEM.
	Identity string `json:"identity"`
	// Secrets maps placeholders to values.
	Secrets map[string]string `json:"secrets"`
}

// NewPolicy makes a policy. roots, which may be empty, are PEM certificates to
// trust besides the image's own.
func NewPolicy(rules []Rule, secrets []Secret, roots []byte) (*Policy, error) {
	p := &Policy{rules: rules, guarded: map[string]*guardedHost{}}
	if roots != nil {
		if p.roots = onlyCertificates(roots); p.roots == "" {
			return nil, errors.New("proxy.ca_file holds no certificate in PEM form")
		}
	}
	for _, secret := range secrets {
		if err := p.guard(secret); err != nil {
			return nil, fmt.Errorf("credentials: %w", err)
		}
	}
	if len(secrets) == 0 {
		return p, nil
	}
	return p, p.certify()
}

// onlyCertificates leaves out any private key, since jobs can read the result.
func onlyCertificates(text []byte) string {
	var kept []byte
	for rest := []byte(strings.TrimPrefix(string(text), "\ufeff")); ; {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return string(kept)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			kept = append(kept, encodePEM("CERTIFICATE", block.Bytes)...)
		}
	}
}

func (p *Policy) guard(secret Secret) error {
	host, err := ParseHost(secret.Host)
	value := strings.TrimSpace(secret.Value) // files of secrets often end in a newline
	switch {
	case err != nil:
		return err
	case value == "":
		return fmt.Errorf("%s is not set in the worker's environment", secret.Name)
	case strings.ContainsFunc(value, func(r rune) bool { return r > unicode.MaxASCII || unicode.IsControl(r) }):
		return fmt.Errorf("the value of %s cannot go in an HTTP header: it has a line break or is not ASCII", secret.Name)
	}
	if p.guarded[host] == nil {
		p.guarded[host] = &guardedHost{Secrets: map[string]string{}}
	}
	// Placeholders all have the same length, so that none is a prefix of another.
	hash := sha256.Sum256([]byte(secret.Name))
	placeholder := fmt.Sprintf("sandq-placeholder-%x", hash[:12])
	p.guarded[host].Secrets[placeholder] = value
	p.placeholders = append(p.placeholders, secret.Name+"="+placeholder)
	return nil
}

// Trust is the PEM certificates that jobs must trust besides their image's, if any.
func (p *Policy) Trust() string { return p.roots + p.authority }

// Env returns the variables that make a job use the proxy, bypass it for the direct hosts, and
// trust the CA bundle file, which must hold [Policy.Trust].
func (p *Policy) Env(proxy netip.AddrPort, direct []string, bundle string) []string {
	env := append(slices.Clone(p.placeholders), "NODE_USE_ENV_PROXY=1")
	url, except := "http://"+proxy.String(), strings.Join(append([]string{"localhost", "127.0.0.1", "::1"}, direct...), ",")
	for name, value := range map[string]string{"http_proxy": url, "https_proxy": url, "no_proxy": except} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	if p.Trust() != "" {
		for _, name := range trustVariables {
			env = append(env, name+"="+bundle)
		}
	}
	return env
}
