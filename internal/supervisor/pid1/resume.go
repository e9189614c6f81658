//go:build linux

package main

import (
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// keeper lets the supervisor outlive its stream. It exists from the first Keep on.
type keeper struct {
	wire.Keeping
	leaseEnd time.Time
	// exitAt is never while there is a stream: a worker that is frozen may yet extend the lease.
	exitAt time.Time
	owner  int64
	// socket receives new streams. silence is never readable, and stands in for a missing stream.
	socket, silence int
	// lifeline is a pipe whose closing ends the process that brought the stream.
	lifeline int
	// remains is what the last stream's worker knew of.
	remains wire.Remains
	// firstEnv is the environment that the container started with, and variables the changes to it.
	firstEnv, variables []string
}

func (s *supervisor) keep(frame wire.Frame) error {
	var keeping wire.Keeping
	if err := wire.Decode(frame.Payload, &keeping); err != nil {
		return err
	}
	var outcome wire.Outcome
	if err := s.startKeeper(keeping.Address); err != nil {
		outcome = wire.Outcome{Refusal: wire.Busy, Detail: err.Error()}
	} else {
		s.keeper.Keeping, s.keeper.leaseEnd = keeping, time.Now().Add(keeping.For)
	}
	s.stream.send(wire.Answer, frame.ID, wire.Encode(&outcome))
	s.stream.flushSoon()
	return nil
}

func (s *supervisor) startKeeper(address string) (err error) {
	if s.keeper != nil {
		return nil
	}
	k := &keeper{socket: none, silence: none, lifeline: none, firstEnv: os.Environ()}
	k.silence, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		k.socket, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	}
	if err == nil {
		err = unix.Bind(k.socket, &unix.SockaddrUnix{Name: address})
	}
	if err != nil {
		release(&k.socket, &k.silence)
		return err
	}
	s.keeper, s.stream.windowed = k, true
	s.tasks = append(s.tasks, newTask(s.awaitStreams))
	return nil
}

func (s *supervisor) awaitStreams(t *task) {
	k := s.keeper
	for {
		if t.wait(k.exitAt, readable(k.socket))[0].Revents != 0 {
			s.considerStream(t)
		}
		if !k.exitAt.IsZero() && time.Now().After(k.exitAt) {
			os.Exit(0)
		}
	}
}

// considerStream reads one message from the socket. Jobs can send there too, but lack the secret.
func (s *supervisor) considerStream(t *task) {
	k := s.keeper
	message, fds := receiveFiles(k.socket, 3)
	var takeover wire.Takeover
	valid := wire.Decode(message, &takeover) == nil && len(fds) == 3
	if valid && sameSecret(takeover.Secret, k.Secret) && takeover.Owner >= k.owner {
		k.owner = takeover.Owner
		s.detach()
		// The new worker reuses the ids of the old one's steps and calls.
		for s.current != nil || s.calls > 0 {
			t.wait(time.Now().Add(5 * time.Millisecond)) // they may end after this task's turn
		}
		s.changeVariables(t, takeover.Variables)
		s.stream.attach(fds[0], fds[1])
		k.exitAt, k.lifeline, fds[2] = never, fds[2], none
		s.stream.send(wire.Ready, wire.Version, wire.Encode(&s.abilities))
		s.stream.send(wire.Resume, wire.Version, wire.Encode(&k.remains))
		s.stream.flushSoon()
		t.wait(atOnce) // the tunnels' task had its turn while there was no stream
	}
	for i := range fds {
		release(&fds[i])
	}
}

// detach drops the stream, and ends its worker's steps, calls and transfers. Background processes and
// the cells' interpreters stay.
func (s *supervisor) detach() {
	k := s.keeper
	if s.stream.muted {
		return
	}
	s.tasks = append(s.tasks, s.stream.detach(k.silence))
	s.tunnels.detach()
	release(&k.lifeline)
	k.exitAt = time.Now().Add(max(0, time.Until(k.leaseEnd)) + k.Grace)
	// An interpreter that is killed with its cell is still listed, so that the next cell reports the loss.
	k.remains.Interpreters = slices.Collect(maps.Keys(s.interpreters))
	s.series, s.arriving = nil, arrival{}
	if s.current != nil {
		s.current.abandon()
	}
	for _, p := range s.background {
		p.dropped = p.dropped || p.transfer
	}
}

// changeVariables sets the environment of the programs that start from now on.
func (s *supervisor) changeVariables(t *task, variables []string) {
	k := s.keeper
	if slices.Equal(variables, k.variables) {
		return
	}
	k.variables = variables
	os.Clearenv()
	for _, variable := range slices.Concat(k.firstEnv, variables) {
		if name, value, set := strings.Cut(variable, "="); set {
			_ = os.Setenv(name, value)
		} else {
			_ = os.Unsetenv(name)
		}
	}
	s.zygote.end(t) // its children would have the old ones
}

// sameSecret takes as long wherever the two differ.
func sameSecret(a, b string) bool {
	var difference byte
	for i := range min(len(a), len(b)) {
		difference |= a[i] ^ b[i]
	}
	return len(a) == len(b) && difference == 0
}

// receiveFiles returns a socket's next message, in scratch, with up to count descriptors.
func receiveFiles(socket, count int) (message []byte, fds []int) {
	control := make([]byte, unix.CmsgSpace(4*count))
	n, controlSize, _, _, err := unix.Recvmsg(socket, scratch[:], control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, nil
	}
	parts, _ := unix.ParseSocketControlMessage(control[:controlSize])
	for i := range parts {
		more, _ := unix.ParseUnixRights(&parts[i])
		fds = append(fds, more...)
	}
	return scratch[:n], fds
}

// bringStream runs as a process of its own. It gives its stdin and stdout to the supervisor, with the
// first frame from stdin, and stays until they are dropped: the engine ends a stream with its process.
func bringStream(address string) error {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	frame, err := wire.ReadFrame(os.Stdin)
	if err != nil {
		return err
	}
	lifeline, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err == nil {
		rights := unix.UnixRights(incoming, outgoing, int(theirs.Fd()))
		err = unix.Sendmsg(socket, frame.Payload, rights, &unix.SockaddrUnix{Name: address}, 0)
	}
	if err != nil {
		return during("reaching the supervisor", err)
	}
	_ = theirs.Close()
	_, _ = lifeline.Read(scratch[:1])
	return nil
}
