//go:build linux

package main

import (
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// rule makes a system call return errno, without running, if all its conditions hold.
type rule struct {
	call  uint32
	errno unix.Errno
	when  []condition
}

// condition holds if the low half of an argument passes the test with one of the values or, if
// it is negated, with none.
type condition struct {
	argument uint32
	test     uint16
	values   []int
	negated  bool
}

func argumentIs(argument uint32, values ...int) []condition {
	return []condition{{argument: argument, test: unix.BPF_JEQ, values: values}}
}

func argumentHas(argument uint32, flag int) []condition {
	return []condition{{argument: argument, test: unix.BPF_JSET, values: []int{flag}}}
}

func argumentIsNot(argument uint32, values ...int) []condition {
	return []condition{{argument: argument, test: unix.BPF_JEQ, values: values, negated: true}}
}

// rulesToProtect block changes to the given threads' rlimits, scheduling and priority. A job has
// the same user, so it could otherwise starve them or change what later jobs inherit.
func rulesToProtect(threads ...int) (rules []rule) {
	for _, call := range []uint32{
		unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER,
		unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR,
	} {
		rules = append(rules, rule{call, unix.EPERM, argumentIs(0, threads...)})
	}
	return append(rules,
		rule{unix.SYS_SETPRIORITY, unix.EPERM, argumentIs(1, threads...)},
		rule{unix.SYS_IOPRIO_SET, unix.EPERM, argumentIs(1, threads...)},
	)
}

// rulesFor is the filter of the supervisor, which every job inherits, on top of the engine's. Where set-uid
// programs work there is none, and the engine's profile has such rules; see engine.SetUID.
func rulesFor(config *wire.Config, threads []int, marks markLimit) []rule {
	rules := append(rulesForAll(threads), rulesToKeepMarks(marks.resource)...)
	if config.Machine { // sshd takes this to mean that the kernel has no audit log, which it may not write in
		audit := append(argumentIs(0, unix.AF_NETLINK), argumentIs(2, unix.NETLINK_AUDIT)...)
		rules = append(rules, rule{unix.SYS_SOCKET, unix.EINVAL, audit})
	}
	if !config.OwnSeccomp {
		rules = append(rules, rulesOfDocker()...)
	}
	return rules
}

func rulesForAll(threads []int) []rule {
	const ioprioOfUser, setNonBlocking = 3, 0x5421
	rules := append(rulesToProtect(threads...),
		rule{unix.SYS_SETPRIORITY, unix.EPERM, argumentIs(0, unix.PRIO_USER)},
		rule{unix.SYS_IOPRIO_SET, unix.EPERM, argumentIs(0, ioprioOfUser)},
		// Kernel attack surface that only newer engines block.
		rule{unix.SYS_IO_URING_SETUP, unix.EPERM, nil},
		rule{unix.SYS_SOCKET, unix.EPERM, argumentIs(0, unix.AF_ALG, unix.AF_VSOCK)},
		// Node makes its output pipes non-blocking, and at exit drops whatever it could not write.
		// Ignore that request, so that they block as files do.
		rule{unix.SYS_IOCTL, 0, append(argumentIs(0, 1, 2), argumentIs(1, setNonBlocking)...)},
	)
	// Linux drops these signals to PID 1 by itself; gVisor does not.
	for _, call := range []uint32{
		unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
	} {
		rules = append(rules, rule{call, 0, argumentIs(0, threads...)})
	}
	if unix.Access(messageQueues, unix.F_OK) != nil { // without that mount, a scrub could not find message queues
		rules = append(rules, rule{unix.SYS_MQ_OPEN, unix.ENOSYS, nil})
	}
	return rules
}

// rulesToKeepMarks ignore a job's changes to the rlimit that holds its mark, as Linux ignores the
// limit itself.
func rulesToKeepMarks(resource int) []rule {
	const noNewLimit = 0
	setByAJob := slices.Concat(argumentIs(1, resource), argumentIsNot(2, noNewLimit), argumentIsNot(4, wire.MarkKey))
	return []rule{{unix.SYS_PRLIMIT64, 0, setByAJob}, {unix.SYS_SETRLIMIT, 0, argumentIs(0, resource)}}
}

// rulesOfDocker deny what Docker's default profile does and Podman's does not. As in Docker, a
// capability that the operator has added lifts the related rules.
func rulesOfDocker() []rule {
	rules := []rule{
		{unix.SYS_KEYCTL, unix.EPERM, nil},
		{unix.SYS_ADD_KEY, unix.EPERM, nil},
		{unix.SYS_REQUEST_KEY, unix.EPERM, nil},
	}
	unless := func(capability uintptr, more ...rule) {
		if has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); has != 1 {
			rules = append(rules, more...)
		}
	}
	// Without a user namespace, the calls for mounts and other namespaces fail by themselves.
	unless(unix.CAP_SYS_ADMIN,
		rule{unix.SYS_UNSHARE, unix.EPERM, argumentHas(0, unix.CLONE_NEWUSER)},
		rule{unix.SYS_CLONE, unix.EPERM, argumentHas(0, unix.CLONE_NEWUSER)},
		rule{unix.SYS_CLONE3, unix.ENOSYS, nil}, // a filter cannot read its flags, and libc falls back on clone
	)
	unless(unix.CAP_SYS_PTRACE, rule{unix.SYS_PIDFD_GETFD, unix.EPERM, nil})
	unless(unix.CAP_SYSLOG, rule{unix.SYS_SYSLOG, unix.EPERM, nil})
	return rules
}

func assemble(rules []rule) []unix.SockFilter {
	const callOffset, architectureOffset, argumentsOffset, firstX32Call = 0, 4, 16, 0x40000000
	architecture := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	jump := func(test uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
	}
	answer := func(action uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: action} }

	program := []unix.SockFilter{
		// The 32-bit tables number calls differently, and would be a way round the rules.
		load(architectureOffset), jump(unix.BPF_JEQ, architecture, 0, 2),
		load(callOffset), jump(unix.BPF_JGE, firstX32Call, 0, 1),
		answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
	}
	for _, r := range rules {
		end := len(program) + 3
		for _, c := range r.when {
			end += 1 + len(c.values)
		}
		program = append(program, load(callOffset))
		program = append(program, jump(unix.BPF_JEQ, r.call, 0, end-len(program)-1))
		for _, c := range r.when {
			program = append(program, load(argumentsOffset+8*c.argument))
			for i, value := range c.values {
				others, toNextRule := len(c.values)-1-i, end-len(program)-1
				switch {
				case c.negated:
					program = append(program, jump(c.test, uint32(value), toNextRule, 0))
				case others == 0:
					program = append(program, jump(c.test, uint32(value), 0, toNextRule))
				default:
					program = append(program, jump(c.test, uint32(value), others, 0))
				}
			}
		}
		program = append(program, answer(unix.SECCOMP_RET_ERRNO|uint32(r.errno)))
	}
	return append(program, answer(unix.SECCOMP_RET_ALLOW))
}

// installFilter covers every thread.
func installFilter(program []unix.SockFilter) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	straggler, _, errno := unix.Syscall(unix.SYS_SECCOMP,
		unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	switch {
	case errno != 0:
		return errno
	case straggler != 0:
		return unix.ESRCH
	}
	return nil
}

func filterBytes(program []unix.SockFilter) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(&program[0])), len(program)*unix.SizeofSockFilter))
}
