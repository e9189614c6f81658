//go:build linux

package oci

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text"
)

// folder is the path of all that there is of a container: its record, its bundle, and the files of its
// [process]. Each worker that has a handle on it holds a shared lock on the folder itself.
type folder string

func containersIn(dir string) string { return filepath.Join(dir, "containers") }

func listFolders(dir string) (folders []folder, _ error) {
	entries, err := os.ReadDir(containersIn(dir))
	for _, entry := range entries {
		folders = append(folders, folder(filepath.Join(containersIn(dir), entry.Name())))
	}
	return folders, err
}

func newID() string {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return hex.EncodeToString(id)
}

func (f folder) id() string                 { return filepath.Base(string(f)) }
func (f folder) path(name string) string    { return filepath.Join(string(f), name) }
func (f folder) service(name string) folder { return f + folder("-"+name) }
func (f folder) init() process              { return process(f) }
func (f folder) router() process            { return process(f.path("router")) }

// job is the folder of the container that a service belongs to, and otherwise f.
func (f folder) job() folder {
	id, _, _ := strings.Cut(f.id(), "-")
	return folder(filepath.Join(filepath.Dir(string(f)), id))
}

// Values of a record's Role.
const roleSandbox, roleCompiler, roleService = "sandbox", "compiler", "service"

// record is written before anything that must be cleaned up exists, and never changes.
type record struct {
	Instance, Deployment, Worker, Sandbox, Role string
	Created                                     time.Time
	// PIDs identifies the namespace in which its pids mean something.
	PIDs     string
	Runtime  runtime
	Cgroup   cgroup
	Services []string `json:",omitzero"`
	Request  engine.Request

	// The rest is what another process needs to resume it. Settings is the digest of its spec.
	Settings   string
	Supervisor supervisor.Config
	Env        []string
	// Files is the folder of its supervisor, which may be another release's.
	Files string
	// Secret lets a worker bring the supervisor a new stream.
	Secret string
}

var ownPIDs = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return text.Digest(string(boot), namespace)
})

// create returns the folder's lock, perhaps even with an error.
func (f folder) create(r *record) (held *os.File, err error) {
	if err := os.Mkdir(string(f), 0o700); err != nil {
		return nil, err
	}
	held, err = f.hold()
	if err == nil {
		err = os.WriteFile(f.path(unprotected), nil, 0o600)
	}
	if err == nil {
		encoded, _ := json.Marshal(r)
		err = os.WriteFile(f.path("record.json"), encoded, 0o600)
	}
	return held, err
}

func (f folder) record() (*record, error) {
	encoded, err := os.ReadFile(f.path("record.json"))
	if err != nil {
		return nil, err
	}
	r := &record{}
	return r, json.Unmarshal(encoded, r)
}

func (f folder) hold() (*os.File, error) {
	held, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	// One who is looking has the lock for an instant, but may be frozen.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = patiently(ctx, func() error { return unix.Flock(int(held.Fd()), unix.LOCK_SH|unix.LOCK_NB) })
	return held, nil
}

// held reports whether a living process has a handle on the container.
func (f folder) held() bool { return locked(string(f), unix.LOCK_EX) }

func locked(name string, against int) bool {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return !errors.Is(err, unix.ENOENT) // in doubt, it lives
	}
	defer unix.Close(fd)
	if unix.Flock(fd, against|unix.LOCK_NB) != nil {
		return true
	}
	_ = unix.Flock(fd, unix.LOCK_UN) // a child that was forked meanwhile shares the descriptor
	return false
}

// remove ends the container and its services, and removes all that there is of them. It is safe to repeat,
// and for several processes at once. The folder goes last, so that another can finish after a crash.
func (f folder) remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	r, err := f.record()
	if err != nil { // nothing is started without one
		return shim.RemoveAll(ctx, string(f))
	}
	if r.PIDs != ownPIDs() && f.init().running() {
		return fmt.Errorf("container %s runs in another pid namespace; remove it from there", f.id())
	}
	if err := errors.Join(f.kill(ctx, r), f.router().kill(ctx)); err != nil {
		return err
	}
	for _, name := range r.Services {
		if err := f.service(name).remove(); err != nil {
			return err
		}
	}
	// The kernel kills the other processes of a pid namespace just after its first has closed its files.
	if err := patiently(ctx, r.Cgroup.remove); err != nil {
		return err
	}
	return shim.RemoveAll(ctx, string(f))
}

func (f folder) kill(ctx context.Context, r *record) error {
	f.thaw(r, nil)                                 // on cgroup v1, a frozen process does not die
	if f.init().running() && f.init().pid() == 0 { // its start was cut short
		_, _ = runToEnd(ctx, append(r.Runtime.command(f, r.Cgroup != ""), "delete", "--force", f.id()))
	}
	return f.init().kill(ctx)
}

var runToEnd = shim.Register("run", func(ctx context.Context, argv []string, files []*os.File) (struct{}, error) {
	child, err := shim.Spawn(argv, files...)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, child.Wait(ctx)
})

// patiently repeats an action until it succeeds, fails for good or ctx ends.
func patiently(ctx context.Context, act func() error) error {
	for pause := 500 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := act(); err == nil || errors.Is(err, os.ErrPermission) || ctx.Err() != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// A container's owner is in the name of an empty file. Each change of owner renames that from the name
// that the caller last saw, so the kernel refuses a former owner, however long it was frozen in between.
const (
	tokenPrefix = "owner-"
	unprotected = tokenPrefix + "first"
	condemned   = tokenPrefix + "none"
)

func protectedBy(owner int64) string { return tokenPrefix + strconv.FormatInt(owner, 10) }

// ownerOf returns zero and false for a container that no other worker may resume.
func ownerOf(token string) (owner int64, protected bool) {
	owner, err := strconv.ParseInt(strings.TrimPrefix(token, tokenPrefix), 10, 64)
	return owner, err == nil
}

// token is condemned if the folder has gone.
func (f folder) token() (string, error) {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), tokenPrefix) {
			return entry.Name(), nil
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return condemned, err
}

// passToken gives the token the name that next picks from its present one, unless that fails.
func (f folder) passToken(next func(token string) (string, error)) error {
	for {
		token, err := f.token()
		if err != nil {
			return err
		}
		wanted, err := next(token)
		if err != nil || wanted == token {
			return err
		}
		if err := os.Rename(f.path(token), f.path(wanted)); !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
}
