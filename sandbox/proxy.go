package sandbox

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path"
	"strings"

	"github.com/docker/docker/api/types/network"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/limits"
)

const (
	proxyPort = 3128
	// trustBundle is on a tmpfs that only root can write, so it outlasts a scrub unchanged.
	trustBundle = "/etc/sandq/ca.pem"
)

// proxyBudget has a thread for each connection that the proxy accepts.
var proxyBudget = limits.Budget{CPU: 1, Memory: 128 * limits.MiB, PIDs: egress.MaxConnections + 8, Scratch: limits.MiB}

// installTrust adds stdin to the image's own roots, which tunnelled hosts still need.
const installTrust = `{
for roots in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem; do
	[ -r $roots ] && cat $roots && echo && break
done
cat
} >"$0" && chmod 644 "$0"`

// egressPolicy reads the credentials from this process's environment.
func (d *Definition) egressPolicy() (*egress.Policy, error) {
	rules, err := d.egressRules()
	if err != nil {
		return nil, err
	}
	var roots []byte
	if d.Proxy.CAFile != "" {
		if roots, err = os.ReadFile(d.Proxy.CAFile); err != nil {
			return nil, fmt.Errorf("proxy.ca_file: %w", err)
		}
	}
	var secrets []egress.Secret
	for _, credential := range d.Credentials {
		secrets = append(secrets, egress.Secret{Name: credential.Env, Host: credential.Host, Value: os.Getenv(credential.Env)})
	}
	return egress.NewPolicy(rules, secrets, roots)
}

// proxySource is never an image that a job picked: the proxy holds the keys.
func (d *Definition) proxySource() source {
	if d.Proxy.Image != "" {
		return source{image: d.Proxy.Image}
	}
	return d.source()
}

// useProxy points a job container's tools at the proxy.
func (t *topology) useProxy(b *blueprint, private *bridge) {
	direct := []string{sandboxHostname, private.subnet.String()}
	for i := range t.def.Services {
		direct = append(direct, t.def.Services[i].names()...)
	}
	b.config.Env = append(b.config.Env, t.egress.Env(netip.AddrPortFrom(private.address(proxyHost), proxyPort), direct, trustBundle)...)
	if t.egress.Trust() != "" {
		b.host.Tmpfs[path.Dir(trustBundle)] = "rw,size=8m,mode=755"
	}
}

func (t *topology) installTrust(ctx context.Context, id string) error {
	if t.egress.Trust() == "" {
		return nil
	}
	install := command{container: id, user: "0", argv: []string{"sh", "-c", installTrust, trustBundle}, stdin: strings.NewReader(t.egress.Trust())}
	if _, err := t.engine.execute(ctx, install, maxComplaint); err != nil {
		return fmt.Errorf("installing the proxy's certificate: %w", err)
	}
	return nil
}

// startProxy starts the one container that is on both the private bridge and the engine's own.
func (t *topology) startProxy(ctx context.Context, private *bridge) (*egress.Proxy, error) {
	image, err := t.images.get(ctx, t.def.proxySource())
	if err != nil {
		return nil, err
	}
	b := lockdown(image, nobody, proxyBudget, &t.engine.info)
	b.tether(egress.Command())
	b.host.NetworkMode = network.NetworkBridge
	b.host.Sysctls = map[string]string{"net.ipv4.ip_forward": "0"} // it must never act as a router
	id, err := t.create(ctx, roleProxy, roleProxy, b)
	if err != nil {
		return nil, err
	}
	if err := t.connect(ctx, id, private, private.fixedAt(proxyHost)); err != nil {
		return nil, err
	}
	attached, err := t.startAttached(ctx, id)
	if lacksPython(err) {
		return nil, fmt.Errorf("its image has no python3: set proxy.image to one that has, such as %s", Default("").Image)
	} else if err != nil {
		return nil, err
	}
	proxy, err := t.egress.Start(ctx, attached, attached.abort, netip.AddrPortFrom(private.address(proxyHost), proxyPort), private.address(jobHost))
	return proxy, attached.explain(err)
}
