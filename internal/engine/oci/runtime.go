//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// runtime is a program that runs bundles.
type runtime struct {
	// Name is what it calls itself.
	Name, Version, Path string
}

func findRuntime(ctx context.Context, wanted string) (runtime, error) {
	names := []string{"runc", "crun"}
	if wanted != "" {
		names = []string{wanted}
	}
	program := findProgram(names...)
	if program == "" {
		return runtime{}, errors.New("there is no " + strings.Join(names, " or "))
	}
	said, err := exec.CommandContext(ctx, program, "--version").Output()
	words := strings.Fields(string(said))
	if err != nil || len(words) < 3 {
		return runtime{}, fmt.Errorf("%s does not give its version", program)
	}
	if words[0] != "runc" && words[0] != "crun" && words[0] != "runsc" {
		return runtime{}, fmt.Errorf("%s is not runc, crun or runsc", program)
	}
	return runtime{Name: words[0], Version: words[2], Path: program}, nil
}

// findProgram returns the path of the first that is installed, or "". An ordinary user's PATH may lack sbin.
func findProgram(names ...string) string {
	for _, name := range names {
		for _, candidate := range []string{name, "/usr/local/sbin/" + name, "/usr/sbin/" + name} {
			if found, err := exec.LookPath(candidate); err == nil {
				found, _ = filepath.Abs(found)
				return found
			}
		}
	}
	return ""
}

func (r runtime) gVisor() bool { return r.Name == "runsc" }

// env spares runc the threads and collections that it is too short-lived to need.
func (r runtime) env() []string {
	if r.Name != "runc" {
		return nil
	}
	return []string{"GOMAXPROCS=1", "GOGC=off"}
}

// command is the start of every command about a container.
func (r runtime) command(f folder, cgroups bool) []string {
	argv := []string{r.Path, "--root", f.path("state")}
	switch {
	case r.gVisor():
		// By default it hides a machine's files from its snapshots, and from its disk budget.
		return append(argv, "--network=none", "--overlay2=none")
	case cgroups:
		return argv
	case r.Name == "crun":
		return append(argv, "--cgroup-manager=disabled")
	}
	return append(argv, "--rootless=true") // so that it goes on when it cannot make a cgroup
}
