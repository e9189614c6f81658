package engine

import (
	"encoding/json"
	"slices"

	"github.com/moby/profiles/seccomp"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// machineProfile is Docker's default profile, with narrower rules for some calls. What no rule matches fails with
// EPERM. Rules have no order, so those of one call must not overlap.
func machineProfile(rawFrames bool) string {
	own := slices.Concat(socketRules(rawFrames), deviceRules("mknod", 1), deviceRules("mknodat", 2),
		markRules(), blockingOutputRules())
	profile := seccomp.DefaultProfile()
	profile.ArchMap = []seccomp.Architecture{
		{Arch: specs.ArchX86_64, SubArches: []specs.Arch{specs.ArchX86}},
		{Arch: specs.ArchAARCH64, SubArches: []specs.Arch{specs.ArchARM}},
	}
	for _, rule := range profile.Syscalls {
		rule.Names = slices.DeleteFunc(rule.Names, func(name string) bool {
			return slices.ContainsFunc(own, func(other *seccomp.Syscall) bool { return other.Names[0] == name })
		})
	}
	profile.Syscalls = slices.DeleteFunc(profile.Syscalls, func(rule *seccomp.Syscall) bool {
		return len(rule.Names) == 0
	})
	profile.Syscalls = append(profile.Syscalls, own...)
	encoded, err := json.Marshal(profile)
	if err != nil {
		panic(err) // it holds only texts and numbers
	}
	return string(encoded)
}

func socketRules(rawFrames bool) []*seccomp.Syscall {
	const family, kind, protocol, withoutFlags = 0, 1, 2, 0xf
	rules := []*seccomp.Syscall{
		// 32-bit x86 passes this call's arguments in memory, where no rule can read them.
		answer("socketcall", unix.ENOSYS),
		allow("socket", is(family, unix.AF_UNIX)),
		allow("socket", is(family, unix.AF_INET6)),
		allow("socket", is(family, unix.AF_NETLINK), isNot(protocol, unix.NETLINK_AUDIT)),
		// sshd and sudo take this to mean that the kernel has no audit log, so they need no right to write in it.
		answer("socket", unix.EINVAL, is(family, unix.AF_NETLINK), is(protocol, unix.NETLINK_AUDIT)),
	}
	// The kind that is left out, SOCK_PACKET, is an old way to a packet socket.
	for _, usual := range []uint64{unix.SOCK_STREAM, unix.SOCK_DGRAM, unix.SOCK_RAW, unix.SOCK_SEQPACKET} {
		rules = append(rules, allow("socket", is(family, unix.AF_INET), hasBits(kind, withoutFlags, usual)))
	}
	if rawFrames {
		rules = append(rules, allow("socket", is(family, unix.AF_PACKET)))
	}
	return rules
}

// deviceRules let root make only the devices that its /dev has, as for a chroot. mode is that argument's index.
func deviceRules(call string, mode uint) (rules []*seccomp.Syscall) {
	for _, kind := range []uint64{0, unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK} {
		rules = append(rules, allow(call, hasBits(mode, unix.S_IFMT, kind)))
	}
	// null, zero, full, random, urandom, tty, console and ptmx
	for _, device := range [][2]uint32{{1, 3}, {1, 5}, {1, 7}, {1, 8}, {1, 9}, {5, 0}, {5, 1}, {5, 2}} {
		number := unix.Mkdev(device[0], device[1])
		rules = append(rules, allow(call, hasBits(mode, unix.S_IFMT, unix.S_IFCHR), is(mode+1, number)))
	}
	return rules
}

// markRules ignore a job's changes to the limit by which the supervisor knows the job's processes.
func markRules() []*seccomp.Syscall {
	const resource, newLimit, key = 1, 2, 4
	marks := is(resource, unix.RLIMIT_LOCKS)
	return []*seccomp.Syscall{
		allow("prlimit64", isNot(resource, unix.RLIMIT_LOCKS)),
		allow("prlimit64", marks, is(newLimit, 0)),
		allow("prlimit64", marks, isNot(newLimit, 0), is(key, wire.MarkKey)),
		answer("prlimit64", 0, marks, isNot(newLimit, 0), isNot(key, wire.MarkKey)),
		allow("setrlimit", isNot(0, unix.RLIMIT_LOCKS)),
		answer("setrlimit", 0, is(0, unix.RLIMIT_LOCKS)),
	}
}

// blockingOutputRules ignore Node's request for non-blocking output, which it would cut short at exit.
func blockingOutputRules() []*seccomp.Syscall {
	const descriptor, request, setNonBlocking = 0, 1, 0x5421
	rules := []*seccomp.Syscall{
		allow("ioctl", is(descriptor, 0)),
		allow("ioctl", specs.LinuxSeccompArg{Index: descriptor, Op: specs.OpGreaterThan, Value: 2}),
	}
	for _, output := range []uint64{1, 2} {
		rules = append(rules,
			allow("ioctl", is(descriptor, output), isNot(request, setNonBlocking)),
			answer("ioctl", 0, is(descriptor, output), is(request, setNonBlocking)))
	}
	return rules
}

func allow(call string, when ...specs.LinuxSeccompArg) *seccomp.Syscall {
	return &seccomp.Syscall{LinuxSyscall: specs.LinuxSyscall{Names: []string{call}, Action: specs.ActAllow, Args: when}}
}

// answer makes a call return errno, which may be zero, without running.
func answer(call string, errno unix.Errno, when ...specs.LinuxSeccompArg) *seccomp.Syscall {
	rule := allow(call, when...)
	rule.Action, rule.ErrnoRet = specs.ActErrno, new(uint(errno))
	return rule
}

func is(argument uint, value uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: argument, Op: specs.OpEqualTo, Value: value}
}

func isNot(argument uint, value uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: argument, Op: specs.OpNotEqual, Value: value}
}

func hasBits(argument uint, mask, value uint64) specs.LinuxSeccompArg {
	return specs.LinuxSeccompArg{Index: argument, Op: specs.OpMaskedEqual, Value: mask, ValueTwo: value}
}
