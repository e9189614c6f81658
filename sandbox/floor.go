package sandbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
)

const (
	floorOff        = "off"
	sandboxHostname = "sandbox"
)

// account is a user inside a container. Names are never used: an image could
// give any name the number 0.
type account struct{ uid, gid uint64 }

func (a account) String() string { return fmt.Sprintf("%d:%d", a.uid, a.gid) }

func (a account) withoutRoot() account {
	return account{cmp.Or(a.uid, nobody.uid), cmp.Or(a.gid, nobody.gid)}
}

func parseAccount(text string) (account, bool) {
	user, group, grouped := strings.Cut(text, ":")
	if !grouped {
		group = user
	}
	uid, uidErr := strconv.ParseUint(user, 10, 31)
	gid, gidErr := strconv.ParseUint(group, 10, 31)
	return account{uid, gid}, uidErr == nil && gidErr == nil
}

func (d *Definition) validateFloor() error {
	return cmp.Or(
		oneOf("floor", cmp.Or(d.Floor, "on"), []string{"on", floorOff}),
		d.validUser("user", d.User),
		d.aboveFloor(!d.WritableRoot, "writable_root", "a writable root"),
		d.aboveFloor(d.Network.Name == "", "network.name", "a host or custom network"),
		d.aboveFloor(len(d.CapAdd) == 0, "cap_add", "an added capability"),
		d.aboveFloor(len(d.DockerOptions) == 0, "docker_options", "an extra Docker option"),
		atKey("docker_options", within("must be fields of the Engine API's HostConfig", overlay(&container.HostConfig{}, d.DockerOptions))),
	)
}

func (d *Definition) validUser(key, user string) error {
	if user == "" {
		return nil
	}
	parsed, ok := parseAccount(user)
	return cmp.Or(
		d.aboveFloor(user != "root" && (!ok || (parsed.uid != 0 && parsed.gid != 0)), key, "the root user or group"),
		demand(ok, key, `%.80q is not "uid" or "uid:gid" in numbers (root is "0")`, user),
	)
}

func (d *Definition) aboveFloor(safe bool, key, what string) error {
	return demand(safe || d.Floor == floorOff, key, "%s is below the security floor; to accept the risk, set floor: off on this sandbox", what)
}

// relax applies what the operator has set on top of the lockdown.
func (d *Definition) relax(b *blueprint) error {
	if user, set := parseAccount(d.User); set {
		b.config.User = user.String()
	}
	b.host.ReadonlyRootfs, b.host.CapAdd = !d.WritableRoot, d.CapAdd
	if d.Network.Name != "" {
		b.host.NetworkMode = container.NetworkMode(d.Network.Name)
	}
	err := overlay(&b.host, d.DockerOptions)
	if mode := b.host.NetworkMode; mode.IsHost() || mode.IsContainer() { // that network is not ours to set up
		delete(b.host.Sysctls, "net.ipv4.tcp_max_tw_buckets")
		b.config.Hostname, b.host.ExtraHosts = "", nil
	}
	return err
}

// scrubbable reports whether a scrub reaches everything that a job can change.
func (d *Definition) scrubbable() bool {
	user, set := parseAccount(d.User)
	return len(d.Services) == 0 && !d.WritableRoot && len(d.CapAdd) == 0 && len(d.DockerOptions) == 0 && (!set || user.uid != 0)
}

// overlay sets fields of one of the Engine API's structs by their names in JSON.
func overlay(target any, fields map[string]any) error {
	text, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(target)
}
