package docker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/netip"
	"path"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
)

const (
	// subnetTries is how many subnets are tried before the pool is reported as full.
	subnetTries = 64
	// Addresses within the subnet are fixed, so that containers know each other's before they start.
	firstServiceHost, jobHost = 2, 13
)

// bridge is a network of one topology.
type bridge struct {
	name     string
	subnet   netip.Prefix
	internal bool
}

// address returns the nth address of the subnet.
func (b *bridge) address(n uint32) netip.Addr { return offset(b.subnet.Addr(), n) }

func offset(address netip.Addr, n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(address.AsSlice())+n)))
}

// subnets yields each of the pool's subnets once, in random order, so that workers rarely collide
// and need no coordination.
func subnets(pool netip.Prefix) iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		count := uint32(1) << (engine.SubnetBits - pool.Bits())
		first, stride := rand.Uint32(), rand.Uint32()|1
		for i := range count {
			index := (first + i*stride) % count
			if !yield(netip.PrefixFrom(offset(pool.Addr(), index<<(32-engine.SubnetBits)), engine.SubnetBits)) {
				return
			}
		}
	}
}

// createBridges makes the private bridge, which the job shares with its services, and an outer one if the
// job needs direct outbound access. Either may be nil.
func (t *topology) createBridges(ctx context.Context, wanted engine.Network) (private, outer *bridge, err error) {
	if len(t.spec.Services) > 0 {
		private, err = t.createBridge(ctx, "private", wanted.Internal)
		if err != nil {
			return nil, nil, err
		}
	}
	// On the engine's default bridge, scopes could reach each other.
	if wanted.Policy == jobs.NetworkUnrestricted && wanted.Name == "" && (private == nil || private.internal) {
		outer, err = t.createBridge(ctx, "outer", false)
	}
	return private, outer, err
}

// createBridge picks a small subnet itself, since the engine's default address pools allow only 31
// networks.
func (t *topology) createBridge(ctx context.Context, part string, internal bool) (*bridge, error) {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	name := t.name(part)
	record(t, &t.networks, name)
	pool := t.spec.Network.SubnetPool
	tries := 0
	for subnet := range subnets(pool) {
		err := t.engine.CreateBridge(ctx, daemon.Bridge{
			Name: name, Subnet: subnet, Internal: internal, Labels: t.labels(roleNetwork),
		})
		if !errors.Is(err, daemon.ErrSubnetTaken) {
			if err != nil {
				t.unanswered.Store(true)
			}
			return &bridge{name, subnet, internal}, err
		}
		if tries++; tries == subnetTries {
			break
		}
	}
	return nil, fmt.Errorf("no free subnet in %v: set network.subnet_pool to a range that the engine does not use",
		pool)
}

// fixedAt is an endpoint with the bridge's nth address as its static IP.
func (b *bridge) fixedAt(n uint32) *network.EndpointSettings {
	return &network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: b.address(n).String()}}
}

// join puts the container on a bridge.
func (b *blueprint) join(to *bridge, endpoint *network.EndpointSettings) {
	b.host.NetworkMode = container.NetworkMode(to.name)
	b.networks.EndpointsConfig = map[string]*network.EndpointSettings{to.name: endpoint}
	b.internal = to.internal
	if to.internal {
		// Older engines forward unknown names to the host's resolver even from an
		// internal network. This sends them to the container's own loopback.
		b.host.DNS, b.host.DNSSearch = []string{"127.0.0.1"}, []string{"."}
	}
}

// nameServices puts the services in /etc/hosts. The engine's DNS server is out
// of gVisor's reach, and Podman's internal bridges have none.
func (b *blueprint) nameServices(services []engine.Service, private *bridge) {
	for i := range services {
		for _, name := range services[i].Names() {
			b.host.ExtraHosts = append(b.host.ExtraHosts, name+":"+private.address(serviceHost(i)).String())
		}
	}
}

func serviceHost(index int) uint32 { return firstServiceHost + uint32(index) }

// plain reports whether the sandbox's containers are runc's, as this package sets them up.
func (s *Sandbox) plain() bool {
	return s.engine.Plain(s.spec.Runtime) && len(s.spec.DockerOptions) == 0
}

// skipNetwork leaves out Docker's network set-up, which is half of a start, for a container with
// only loopback. The runtime still makes the namespace. Docker then leaves the files that name the
// host empty: a machine's supervisor fills them, and a read-only root has them mounted.
func (s *Sandbox) skipNetwork(b *blueprint, machine bool) {
	if !b.host.NetworkMode.IsNone() || !s.plain() {
		return
	}
	if machine {
		b.config.NetworkDisabled = true
		return
	}
	if !b.host.ReadonlyRootfs || !s.engine.BindsOwnFiles() {
		return
	}
	b.config.NetworkDisabled = true
	for _, name := range wire.HostFiles {
		source := path.Join(s.volume.mountpoint, path.Base(wire.OwnFolder), name)
		b.host.Mounts = append(b.host.Mounts, mount.Mount{
			Type: mount.TypeBind, Source: source, Target: "/etc/" + name, ReadOnly: true,
		})
	}
}
