//go:build linux

package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	usersFile, groupsFile = "/etc/passwd", "/etc/group"
	largestTable          = 4 << 20
	// ordinaryUser is the value of $USER outside a machine, whatever the image calls that uid.
	ordinaryUser = "sandq"
)

// account is a user of a machine. Nil means the supervisor's own user, the only one in other containers.
type account struct {
	syscall.Credential
	name, home string
}

// accountFor looks a user up without caching, since a job may just have added it. Empty means the default.
func (s *supervisor) accountFor(user string) (*account, error) {
	if !s.config.Machine && (user == "" || user == ordinaryUser) {
		return nil, nil
	}
	found, err := findAccount(cmp.Or(user, s.config.User, "0"), readTable(usersFile), readTable(groupsFile))
	switch {
	case s.config.Machine:
		if err == nil && s.config.Home != "" && (user == "" || user == s.config.User) {
			found.home = s.config.Home
		}
		if err == nil {
			err = found.fitNamespace(s.children.proc)
		}
		return found, err
	case err != nil || int(found.Uid) != os.Getuid():
		return nil, errors.New("another user needs a sandbox with profile: machine")
	}
	return nil, nil
}

// fitNamespace allows for an engine without subordinate ids, whose containers have only root.
func (a *account) fitNamespace(proc int) error {
	a.NoSetGroups = string(readShort(proc, "self/setgroups")) == "deny\n"
	if a.NoSetGroups && (a.Uid != 0 || a.Gid != 0) {
		return errors.New("the engine has no subordinate ids, so a machine's only user is root, not " +
			strconv.Quote(a.name))
	}
	return nil
}

// findAccount takes USER or USER:GROUP, each a name or a number, as Docker does.
func findAccount(text string, users, groups table) (*account, error) {
	const home, members = 5, 3
	user, group, _ := strings.Cut(text, ":")
	a := &account{name: user, home: "/"}
	var known bool
	if row := users.find(user); len(row) > home {
		a.name, a.home = row[0], cmp.Or(row[home], "/")
		a.Gid, _ = parseID(row[3])
		user = row[2]
	}
	a.Uid, known = parseID(user)
	if !known {
		return nil, errors.New("the container has no user " + strconv.Quote(a.name))
	}
	if group != "" {
		number := group
		if row := groups.find(group); row != nil {
			number = row[2]
		}
		a.Gid, known = parseID(number)
		if !known {
			return nil, errors.New("the container has no group " + strconv.Quote(group))
		}
		groups = nil
	}
	a.Groups = []uint32{a.Gid}
	for _, row := range groups {
		gid, valid := parseID(row[2])
		if valid && len(row) > members && slices.Contains(strings.Split(row[members], ","), a.name) {
			a.Groups = append(a.Groups, gid)
		}
	}
	return a, nil
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// table is the rows of /etc/passwd or /etc/group. Each begins with a name, a password and an id.
type table [][]string

func parseTable(text string) (rows table) {
	for line := range strings.Lines(text) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) > 2 {
			rows = append(rows, row)
		}
	}
	return rows
}

// readTable gives no rows for anything but a regular file: root may have put a FIFO there.
func readTable(name string) table {
	fd, _ := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	defer release(&fd)
	var status unix.Stat_t
	if unix.Fstat(fd, &status) != nil || !isRegular(&status) {
		return nil
	}
	text := make([]byte, min(status.Size, largestTable))
	n, _ := unix.Read(fd, text)
	return parseTable(string(text[:max(0, n)]))
}

func (t table) find(nameOrID string) []string {
	for _, column := range []int{0, 2} {
		if i := slices.IndexFunc(t, func(row []string) bool { return row[column] == nameOrID }); i >= 0 {
			return t[i]
		}
	}
	return nil
}

func (a *account) env() []string {
	if a == nil {
		return nil
	}
	return []string{"HOME=" + a.home, "USER=" + a.name, "LOGNAME=" + a.name}
}

// give makes the user the owner of the descriptors, so that it can reopen them, as through /dev/stdout.
func (a *account) give(fds ...int) {
	for _, fd := range fds {
		if a != nil {
			_ = unix.Fchown(fd, int(a.Uid), int(a.Gid))
		}
	}
}

// asOwnerOf runs do with the real uid and gid of another user's process, which prlimit requires
// even of root here. Only this thread's real ids change; its effective ids stay.
func (c *children) asOwnerOf(pid int, do func() error) error {
	const unchanged = uintptr(^uint32(0))
	become := func(uid, gid int64) {
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, uintptr(gid), unchanged, unchanged)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, uintptr(uid), unchanged, unchanged)
	}
	defer become(int64(os.Getuid()), int64(os.Getgid()))
	status := readShort(c.proc, strconv.Itoa(pid)+"/status")
	become(numberAfter(status, "\nUid:\t"), numberAfter(status, "\nGid:\t"))
	return do()
}
