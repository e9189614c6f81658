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
		atKey("docker_options", d.applyDockerOptions(&container.HostConfig{})),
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

func (d *Definition) applyDockerOptions(config *container.HostConfig) error {
	options, err := json.Marshal(d.DockerOptions)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(options))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(config); err != nil {
		return fmt.Errorf("must be fields of the Engine API's HostConfig: %w", err)
	}
	return nil
}
