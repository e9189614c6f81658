//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/moby/profiles/apparmor"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/jobs"
)

// platform is what the host offers a spec.
type platform struct {
	runtime     runtime
	controllers controllers
	// router is the program that gives an unrestricted container its network.
	router string
	// appArmor names a profile that is loaded, or is empty.
	appArmor string
	findings []Finding
}

// Diagnose says what the host has and lacks for running the spec.
func Diagnose(ctx context.Context, spec engine.Spec, host engine.Host) []Finding {
	if err := openEngineDir(host.EngineDir); err != nil {
		return []Finding{{"engine folder", err.Error(), "set --engine-dir to a local folder of your own", true}}
	}
	return examine(ctx, &spec, host.EngineDir).findings
}

func examine(ctx context.Context, spec *engine.Spec, dir string) *platform {
	p := &platform{}
	p.examineRuntime(ctx, spec)
	if p.examineNamespaces(ctx) {
		p.examineFolder(ctx, dir)
		p.examineCgroups(ctx, spec)
	}
	p.examineIDs(spec)
	p.examineNetwork(spec)
	p.examineAppArmor()
	return p
}

func (p *platform) has(topic, found string) { p.warn(topic, found, "") }

func (p *platform) warn(topic, found, advice string) {
	p.findings = append(p.findings, Finding{Topic: topic, Found: found, Advice: advice})
}

func (p *platform) lacks(topic, found, advice string) {
	p.findings = append(p.findings, Finding{Topic: topic, Found: found, Advice: advice, Fatal: true})
}

func (p *platform) examineRuntime(ctx context.Context, spec *engine.Spec) {
	const topic = "runtime"
	var err error
	p.runtime, err = findRuntime(ctx, spec.Runtime)
	switch {
	case err != nil:
		p.lacks(topic, err.Error(), "install runc or crun, or set runtime to the path of one, which needs no root")
	case p.runtime.Name == "crun" && exists(cgroupRoot+"/unified"):
		p.lacks(topic, "crun refuses the host's mix of cgroup v1 and v2", "use runc")
	case p.runtime.gVisor() && (spec.CgroupsOff || shim.IDs().Rootless):
		p.lacks(topic, "gVisor needs root and cgroups", "use runc or crun")
	case p.runtime.gVisor() && (len(spec.Services) > 0 || spec.Network.Policy == jobs.NetworkUnrestricted):
		p.lacks(topic, "gVisor shares its network with neither services nor the host",
			"use runc or crun, or gVisor on engine: docker")
	default:
		p.has(topic, fmt.Sprintf("%s %s at %s", p.runtime.Name, p.runtime.Version, p.runtime.Path))
	}
	if !p.runtime.gVisor() && findProgram("nsenter") == "" {
		p.lacks("nsenter", "it is not installed, so no session could be attached again", "install util-linux")
	}
}

var tryNamespaces = shim.Register("try namespaces", func(context.Context, struct{}, []*os.File) (struct{}, error) {
	return struct{}{}, inOwnMounts(func() error { return nil })
})

func (p *platform) examineNamespaces(ctx context.Context) (usable bool) {
	topic := "user namespaces"
	if os.Geteuid() == 0 {
		topic = "namespaces"
	}
	_, err := tryNamespaces(ctx, struct{}{})
	if err == nil {
		p.has(topic, "allowed")
		return true
	}
	p.lacks(topic, err.Error(), namespaceAdvice(func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(value))
	}))
	return false
}

func namespaceAdvice(sysctl func(name string) string) string {
	const restriction = "kernel.apparmor_restrict_unprivileged_userns"
	switch {
	case sysctl("user.max_user_namespaces") == "0":
		return "ask the host's administrator for `sysctl user.max_user_namespaces=65536`"
	case sysctl("kernel.unprivileged_userns_clone") == "0":
		return "ask the host's administrator for `sysctl kernel.unprivileged_userns_clone=1`"
	case sysctl(restriction) == "1":
		program, _ := os.Executable()
		return fmt.Sprintf("Ubuntu's AppArmor rule forbids it: as root, put `abi <abi/4.0>, profile sandq %q "+
			"flags=(unconfined) { userns, }` in /etc/apparmor.d/sandq and run `systemctl reload apparmor`, "+
			"or run `sysctl %s=0`", program, restriction)
	}
	return "inside a container, that container must be privileged, or have no seccomp or AppArmor profile " +
		"and an unmasked /proc"
}

// remoteFileSystems cannot hold an overlay's upper folder, by their magic numbers.
var remoteFileSystems = map[uint32]string{
	unix.NFS_SUPER_MAGIC: "NFS", unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB",
	unix.CEPH_SUPER_MAGIC: "Ceph", unix.V9FS_MAGIC: "9p", unix.FUSE_SUPER_MAGIC: "FUSE",
	unix.OVERLAYFS_SUPER_MAGIC: "another overlay", 0x0bd00bd0: "Lustre", 0x47504653: "GPFS", 0x19830326: "BeeGFS",
}

var tryOverlay = shim.Register("try overlay", func(_ context.Context, f folder, _ []*os.File) (struct{}, error) {
	err := os.MkdirAll(f.path("lower/0"), 0o755)
	if err == nil {
		err = inOwnMounts(func() error { return mountRoot(f, "0") })
	}
	return struct{}{}, errors.Join(err, os.RemoveAll(string(f)))
})

func (p *platform) examineFolder(ctx context.Context, dir string) {
	const topic, advice = "engine folder", "set --engine-dir to a folder on a local disk"
	var status unix.Statfs_t
	_ = unix.Statfs(dir, &status)
	if name := remoteFileSystems[uint32(status.Type)]; name != "" {
		p.lacks(topic, fmt.Sprintf("%s is on %s, where overlayfs cannot write", dir, name), advice)
	} else if status.Flags&unix.ST_NOEXEC != 0 {
		p.lacks(topic, dir+" is mounted noexec", advice+" that allows programs")
	} else if _, err := tryOverlay(ctx, folder(filepath.Join(containersIn(dir), newID()))); err != nil {
		p.lacks(topic, err.Error(), advice+"; without root, overlayfs also needs Linux 5.11")
	} else {
		p.has(topic, dir+" can hold overlays")
	}
}

func (p *platform) examineCgroups(ctx context.Context, spec *engine.Spec) {
	const topic = "cgroups"
	if spec.CgroupsOff {
		p.examineCgroupsOff(spec)
		return
	}
	advice := "give the host a writable cgroup file system with the memory, pids and cpu controllers"
	if shim.IDs().Rootless {
		advice = `use a host with cgroup v2, and "Delegate=cpu memory pids" in systemd's user@.service ` +
			"or in the worker's own unit"
	}
	const off = "; or set cgroups: off (--cgroups off), which has weaker limits"
	parent, err := parentCgroup(ctx)
	if err != nil {
		p.lacks(topic, err.Error(), advice+off)
		return
	}
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system)
	switch p.controllers = parent.controllers(); {
	case !p.controllers.memory:
		p.lacks(topic, "cannot limit memory", advice+off)
	case !p.controllers.pids:
		p.lacks(topic, "cannot limit pids", advice+off)
	case !p.controllers.cpu && spec.CapsCPU:
		p.lacks(topic, "cannot limit cpu",
			advice+"; a sandbox with no services can instead set cpu: 0 in budget and compile_budget")
	// On cgroup v1, a swappiness of zero does the same job.
	case !p.controllers.swap && unified() && system.Totalswap > 0 && !spec.FloorOff:
		p.lacks(topic, "cannot keep containers out of swap", "enable swap accounting on the host, or set floor: off")
	default:
		p.has(topic, "containers go below "+string(parent))
	}
}

func (p *platform) examineCgroupsOff(spec *engine.Spec) {
	const topic = "cgroups"
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	user, named := engine.ParseAccount(spec.User)
	switch {
	case major < 5 || (major == 5 && minor < 14):
		p.lacks(topic, "they are off, and before Linux 5.14 all containers would share one limit on processes",
			"use a newer kernel, or a delegated cgroup")
	case !shim.IDs().Rootless && (spec.Machine || (named && user.UID == 0)):
		p.lacks(topic, "they are off, and nothing else limits the processes of the host's root",
			"run sandq as an ordinary user, or with cgroups")
	default:
		p.warn(topic, "off: CPU is not capped, and memory is only watched, so hostile code can pass its limit",
			"use a delegated cgroup where you can")
	}
}

func (p *platform) examineIDs(spec *engine.Spec) {
	const topic = "subordinate ids"
	const advice = "install uidmap, and as root run " +
		"`usermod --add-subuids 100000-165535 --add-subgids 100000-165535 USER` with a range that is free"
	if !shim.IDs().Rootless {
		return
	}
	if !onlyRoot() {
		p.has(topic, "containers have users of their own")
		return
	}
	why := "this user namespace has too few ids"
	if os.Geteuid() != 0 {
		why = shim.NoSubordinates().Error()
	}
	users := []string{spec.User}
	for i := range spec.Services {
		users = append(users, spec.Services[i].User)
	}
	for _, name := range users {
		if user, named := engine.ParseAccount(name); named && user != (engine.Account{}) {
			p.lacks(topic, why+", so nothing can run as user "+name, "remove that setting, or "+advice)
			return
		}
	}
	p.warn(topic, why+", so jobs run as their container's root, with no capabilities; "+
		"a machine has no other user either, which many package managers need", advice)
}

func (p *platform) examineNetwork(spec *engine.Spec) {
	const topic = "network"
	if spec.Network.Policy != jobs.NetworkUnrestricted {
		return
	}
	p.router = findProgram("slirp4netns", "pasta")
	if p.router == "" {
		p.lacks(topic, "unrestricted needs slirp4netns or pasta", "install one, or use network_policy: allowlist")
	} else if err := writable("/dev/net/tun"); err != nil {
		p.lacks(topic, err.Error(), "load the tun module and `chmod 666` its device, or use network_policy: allowlist")
	} else {
		p.has(topic, "through "+p.router)
	}
}

const appArmorProfile = "sandq-default"

var loadAppArmor = sync.OnceValue(func() error {
	if loaded, err := apparmor.IsLoaded(appArmorProfile); err != nil || loaded {
		return err
	}
	return apparmor.InstallDefault(appArmorProfile)
})

// examineAppArmor loads Docker's default profile where Docker would: only root can.
func (p *platform) examineAppArmor() {
	const topic = "AppArmor"
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	if !strings.HasPrefix(string(enabled), "Y") || shim.IDs().Rootless || p.runtime.gVisor() {
		return
	}
	if err := loadAppArmor(); err != nil {
		p.warn(topic, "containers have no profile: "+err.Error(), "install apparmor, which has apparmor_parser")
		return
	}
	p.appArmor = appArmorProfile
	p.has(topic, "containers have the profile "+appArmorProfile)
}
