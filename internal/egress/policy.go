package egress

import (
	"crypto/sha256"
	"crypto/x509"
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

// Policy is what the proxies of one sandbox have in common. It holds secrets.
type Policy struct {
	rules []Rule
	// public allows every public host, in place of the rules.
	public bool
	// guarded has the hosts whose TLS the proxy intercepts, and for each its secrets by placeholder.
	guarded map[string]map[string]string
	// placeholders are in NAME=value form.
	placeholders []string
	roots        string
	// verifier has the roots by which guarded hosts are verified.
	verifier *x509.CertPool
	network  network
}

// NewPolicy makes a policy. roots, which may be empty, are PEM certificates to trust besides the usual ones.
func NewPolicy(rules []Rule, secrets []Secret, roots []byte) (*Policy, error) {
	p := &Policy{rules: rules, guarded: map[string]map[string]string{}, network: realNetwork}
	if roots != nil {
		if p.roots = onlyCertificates(roots); p.roots == "" {
			return nil, errors.New("proxy.ca_file holds no certificate in PEM form")
		}
	}
	if len(secrets) == 0 {
		return p, nil
	}
	for _, secret := range secrets {
		if err := p.guard(secret); err != nil {
			return nil, fmt.Errorf("credentials: %w", err)
		}
	}
	var err error
	p.verifier, err = x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("credentials: reading the worker's root certificates: %w", err)
	}
	p.verifier.AppendCertsFromPEM([]byte(p.roots))
	return p, nil
}

// Public is the policy of an unrestricted sandbox, for those of its sessions that have rules. It allows no
// private address, since a session's caller, not the operator, would be the one to list it.
func Public() *Policy { return &Policy{public: true, network: realNetwork} }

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
		p.guarded[host] = map[string]string{}
	}
	// Placeholders all have the same length, so that none is a prefix of another.
	hash := sha256.Sum256([]byte(secret.Name))
	placeholder := fmt.Sprintf("sandq-placeholder-%x", hash[:12])
	p.guarded[host][placeholder] = value
	p.placeholders = append(p.placeholders, secret.Name+"="+placeholder)
	return nil
}

// NeedsTrust reports whether jobs must trust more certificates than their image's.
func (p *Policy) NeedsTrust() bool { return p.roots != "" || len(p.guarded) > 0 }

// Trust is those certificates in PEM form, for the container with the given secret.
func (p *Policy) Trust(secret string) string {
	if len(p.guarded) == 0 {
		return p.roots
	}
	certificate, _, err := authority(secret)
	if err != nil {
		panic(err) // only the key varies, and any is valid
	}
	return p.roots + encodePEM("CERTIFICATE", certificate.Raw)
}

// Env returns the variables that make a job use the proxy, bypass it for the direct hosts, and
// trust the CA bundle file, which must hold [Policy.Trust].
func (p *Policy) Env(proxy netip.AddrPort, direct []string, bundle string) []string {
	env := append(slices.Clone(p.placeholders), "NODE_USE_ENV_PROXY=1")
	url := "http://" + proxy.String()
	except := strings.Join(append([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, direct...), ",")
	for name, value := range map[string]string{"http_proxy": url, "https_proxy": url, "no_proxy": except} {
		env = append(env, name+"="+value, strings.ToUpper(name)+"="+value)
	}
	if p.NeedsTrust() {
		for _, name := range trustVariables {
			env = append(env, name+"="+bundle)
		}
	}
	return env
}
