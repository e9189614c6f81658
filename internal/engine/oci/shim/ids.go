//go:build linux

package shim

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"sync"

	subids "github.com/moby/sys/user"
	"github.com/moby/sys/userns"
)

// wantedIDs covers the ids that images use, up to nobody's.
const wantedIDs = 65536

// IDs is the same in a process and in its shim.
var IDs = sync.OnceValue(func() Mapping {
	if os.Geteuid() == 0 {
		return Mapping{userns.RunningInUserNS(), countMapped("uid_map"), countMapped("gid_map")}
	}
	if _, err := subordinates(); err != nil {
		return Mapping{Rootless: true, UIDs: 1, GIDs: 1}
	}
	return Mapping{Rootless: true, UIDs: 1 + wantedIDs, GIDs: 1 + wantedIDs}
})

// countMapped counts this namespace's ids from 0 up to the first gap.
func countMapped(file string) int {
	ranges, err := subids.ParseIDMapFile("/proc/self/" + file)
	if err != nil { // a kernel without user namespaces
		return math.MaxInt32
	}
	var count int64
	for range ranges {
		for _, r := range ranges {
			if r.ID == count {
				count += r.Count
			}
		}
	}
	return int(min(count, math.MaxInt32))
}

// NoSubordinates says why an ordinary user has only one id, or is nil.
func NoSubordinates() error {
	_, err := subordinates()
	return err
}

// subordinates returns the first of the user's subordinate uids, and of its gids.
var subordinates = sync.OnceValues(func() (first [2]int64, _ error) {
	id, name := strconv.Itoa(os.Geteuid()), ""
	if account, err := user.LookupId(id); err == nil {
		name = account.Username
	}
	for i, file := range []string{"/etc/subuid", "/etc/subgid"} {
		ranges, _ := subids.ParseSubIDFileFilter(file, func(r subids.SubID) bool {
			return (r.Name == id || r.Name == name) && r.Count >= wantedIDs
		})
		if len(ranges) == 0 {
			return first, fmt.Errorf("%s gives this user no range of %d ids", file, wantedIDs)
		}
		first[i] = ranges[0].SubID
	}
	for _, program := range mappers {
		if _, err := exec.LookPath(program); err != nil {
			return first, errors.New(program + " is not installed")
		}
	}
	return first, nil
})

var mappers = [2]string{"newuidmap", "newgidmap"}

// mapIDs makes this user the root of a process's new user namespace, with any subordinate ids above.
func mapIDs(pid int) error {
	own := [2]int{os.Geteuid(), os.Getegid()}
	first, err := subordinates()
	if err != nil {
		write := func(file, text string) error {
			return os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, file), []byte(text), 0)
		}
		return errors.Join(write("setgroups", "deny"),
			write("uid_map", fmt.Sprintf("0 %d 1", own[0])), write("gid_map", fmt.Sprintf("0 %d 1", own[1])))
	}
	for i, program := range mappers {
		said, err := exec.Command(program, strconv.Itoa(pid), "0", strconv.Itoa(own[i]), "1",
			"1", strconv.FormatInt(first[i], 10), strconv.Itoa(wantedIDs)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w: %s", program, err, said)
		}
	}
	return nil
}
