//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// prepareMachine adds our settings to the image's files, before any job runs. The programs that read them may be
// installed later.
func prepareMachine(config *wire.Config) {
	includeGitDefaults()
	if len(config.ProxyVariables) > 0 {
		keepUnderSudo(config.ProxyVariables)
	}
}

// includeGitDefaults puts them first, so that the image's settings replace them.
func includeGitDefaults() {
	const include, largest = "[include]\n\tpath = " + wire.GitDefaults + "\n", 1 << 20
	if file, err := os.Lstat(wire.SystemGitConfig); err == nil && (!file.Mode().IsRegular() || file.Size() > largest) {
		return
	}
	own, _ := os.ReadFile(wire.SystemGitConfig)
	if !bytes.Contains(own, []byte(wire.GitDefaults)) {
		own = bytes.TrimPrefix(own, []byte("\ufeff")) // git takes that mark only at the start
		_ = os.WriteFile(wire.SystemGitConfig, append([]byte(include), own...), 0o644)
	}
}

// keepUnderSudo stops sudo from dropping the variables.
func keepUnderSudo(names []string) {
	const folder = "/etc/sudoers.d"
	_ = os.Mkdir(folder, 0o755)
	_ = os.Remove(folder + "/sandq") // a snapshot may have anything there
	_ = os.WriteFile(folder+"/sandq", []byte(`Defaults env_keep += "`+strings.Join(names, " ")+"\"\n"), 0o440)
}

// ownCapability is wire.OwnCapability.
const ownCapability = unix.CAP_WAKE_ALARM

// engineFilters reports whether the container was started with engine.SetUID, whose seccomp profile has our rules.
// The supervisor then adds no filter, which would keep set-uid programs from working.
func engineFilters() bool {
	granted, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, ownCapability, 0, 0, 0)
	noNewPrivileges, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return granted == 1 && err == nil && noNewPrivileges == 0
}

// outrankJobs has the kernel keep even root from the supervisor's threads, as rulesToProtect would:
//   - Nobody may trace a thread, or change its priority or scheduling, without all its capabilities. So the
//     supervisor keeps one that no program that it starts can gain.
//   - Nobody may change the limits of a thread whose real and saved groups differ.
//
// It needs Go's signal handlers, to reach every thread.
func outrankJobs() error {
	const otherGroup, unchanged = 1, -1
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	// Programs are started only from this thread, and can gain no more than these two sets of it hold.
	sets[ownCapability/32].Inheritable &^= 1 << (ownCapability % 32)
	return errors.Join(
		unix.Capset(&header, &sets[0]),
		unix.Prctl(unix.PR_CAPBSET_DROP, ownCapability, 0, 0, 0),
		syscall.Setresgid(unchanged, unchanged, otherGroup),
	)
}
