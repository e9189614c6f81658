package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Spec is a sandbox's definition once it is valid and has its defaults.
// sandbox.Definition explains the settings. Leased containers hold its [Spec.Digest], so tag a new
// field `json:",omitzero"`.
type Spec struct {
	Name, BaseURL, Runtime string
	Machine                bool
	Image                  ImageSource

	// CapsCPU is set if any of the sandbox's budgets has a CPU limit.
	CapsCPU             bool
	HomeBytes, ShmBytes limits.Bytes
	Preload             []string
	Environment         map[string]string

	Network   Network
	Services  []Service
	Workspace *Workspace

	FloorOff      bool
	User          string
	WritableRoot  bool
	CapAdd        []string
	DockerOptions map[string]any
	// CgroupsOff runs containers with no cgroup of their own. Only the oci engine takes it.
	CgroupsOff bool `json:",omitzero"`
}

// ImageSource says where an image comes from: a name, or a folder to build.
type ImageSource struct {
	Image, Folder string
	Args          map[string]string
}

func (s ImageSource) String() string { return s.Image + s.Folder }

// Network says what a scope can reach.
type Network struct {
	Policy     jobs.NetworkPolicy
	Internal   bool
	SubnetPool netip.Prefix
	Name       string
}

// Workspace is a host folder that jobs see at /workspace.
type Workspace struct {
	Path     string
	ReadOnly bool
	PerScope bool
}

// Service is a sidecar container that is started and removed with a scope.
type Service struct {
	Name          string
	Image         ImageSource
	Command       []string
	Environment   map[string]string
	Ports         []int
	Aliases       []string
	Budget        limits.Budget
	User          string
	WritablePaths []string
	Readiness     *Readiness
}

// Readiness is a command, run in a service, that succeeds once it is ready.
type Readiness struct {
	Command                        []string
	Interval, Timeout, StartPeriod time.Duration
	Retries                        int
}

// Sources lists every image that the spec needs, the sandbox's own first.
func (s *Spec) Sources() []ImageSource {
	sources := []ImageSource{s.Image}
	for i := range s.Services {
		sources = append(sources, s.Services[i].Image)
	}
	return sources
}

// Digest detects a changed definition or protocol on resuming. It leaves out the engine's address and the images:
// a session keeps the image that it has.
func (s *Spec) Digest() string {
	spec := *s
	spec.BaseURL, spec.Image = "", ImageSource{}
	encoded, _ := json.Marshal(&spec)
	return text.Digest(string(encoded), strconv.Itoa(wire.Version))
}

// Scrubbable reports whether a scrub, the cleanup between batch jobs, can undo everything that a
// job can change.
func (s *Spec) Scrubbable() bool {
	user, set := ParseAccount(s.User)
	return !s.Machine && len(s.Services) == 0 && !s.WritableRoot && len(s.CapAdd) == 0 && len(s.DockerOptions) == 0 &&
		(!set || user.UID != 0)
}

// SubnetBits sizes the part of a SubnetPool that a bridge takes: 13 containers fit, and a scope has at most 9.
const SubnetBits = 28

// Nobody is the default user of a container.
var Nobody = Account{65534, 65534}

// Account is a user inside a container. It is always numeric: an image could map any name to uid 0.
type Account struct{ UID, GID uint64 }

func (a Account) String() string { return fmt.Sprintf("%d:%d", a.UID, a.GID) }

// WithoutRoot puts [Nobody] in place of a root user or group.
func (a Account) WithoutRoot() Account {
	return Account{cmp.Or(a.UID, Nobody.UID), cmp.Or(a.GID, Nobody.GID)}
}

// ParseAccount reads "uid" or "uid:gid".
func ParseAccount(text string) (Account, bool) {
	user, group, grouped := strings.Cut(text, ":")
	if !grouped {
		group = user
	}
	uid, uidErr := strconv.ParseUint(user, 10, 31)
	gid, gidErr := strconv.ParseUint(group, 10, 31)
	return Account{uid, gid}, uidErr == nil && gidErr == nil
}
