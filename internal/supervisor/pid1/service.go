//go:build linux

package main

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// A service's descriptors; see [wire.ServiceTool].
const serviceLifeline, serviceLog, serviceProbes = 0, 1, 3

// service watches over a service's program.
type service struct {
	children *children
	folder   string
	null     int
	logSize  int64

	probe *process
	// probeNumber is that of the probe in progress, and probeOutput the pipe to which it writes.
	probeNumber string
	probeOutput int
	probeSaid   []byte
}

func runService(watchedMemory, folder string, argv []string) (err error) {
	const openFiles = 1 << 20
	s := &service{folder: folder, null: openFirst("/dev/null"), probeOutput: none}
	unix.CloseOnExec(serviceProbes)
	counters := openCounters(cgroupRoot)
	s.children, err = newChildren()
	if err != nil {
		return err
	}
	if limit, _ := strconv.ParseInt(watchedMemory, 10, 64); limit > 0 {
		counters.watch = newMemoryWatch(s.children.proc, limit)
	}
	if err := harden(&wire.Config{OpenFiles: openFiles}, s.children.markLimit); err != nil {
		return err
	}
	go s.children.awaitChanges()
	program, output, err := s.start(argv)
	if err != nil {
		return err
	}
	for probes := serviceProbes; program.alive(); {
		fds := []unix.PollFd{
			{Fd: serviceLifeline}, readable(s.children.changed), readable(output), readable(probes),
			readable(s.probeOutput),
		}
		poll(fds, counters.watch.check(true))
		if fds[0].Revents != 0 {
			return nil
		}
		if fds[1].Revents != 0 {
			s.children.reap()
		}
		s.log(readSome(&output))
		if fds[3].Revents != 0 && !s.beginProbe(string(receive(probes))) {
			probes = none
		}
		s.continueProbe()
	}
	if program.status.ExitStatus() != 0 && counters.oomKills() > 0 {
		return errors.New(wire.ServiceKilled)
	}
	return errors.New("exited with code " + exitCode(program))
}

// start returns the pipe that has a program's stdout and stderr.
func (s *service) start(argv []string) (_ *process, output int, _ error) {
	output, theirs, err := outputPipe()
	if err != nil {
		return nil, none, err
	}
	defer release(&theirs)
	p, err := s.children.start(command{argv: argv, dir: s.folder, files: []int{s.null, theirs, theirs}})
	if err != nil {
		release(&output)
	}
	return p, output, during("starting "+strconv.Quote(argv[0]), err)
}

// exitCode is as a shell gives it.
func exitCode(p *process) string {
	if p.status.Signaled() {
		return strconv.Itoa(128 + int(p.status.Signal()))
	}
	return strconv.Itoa(p.status.ExitStatus())
}

// readSome returns what a pipe holds, in scratch, and closes the pipe at its end.
func readSome(pipe *int) []byte {
	n, err := unix.Read(*pipe, scratch[:])
	if n == 0 && err == nil {
		release(pipe)
	}
	return scratch[:max(0, n)]
}

// log drops the older half of a log that has grown too long.
func (s *service) log(data []byte) {
	const kept = 1 << 20
	if len(data) == 0 || writeAt(serviceLog, data, s.logSize) != nil {
		return
	}
	if s.logSize += int64(len(data)); s.logSize < 2*kept {
		return
	}
	for offset := int64(0); offset < kept; offset += wire.Chunk {
		n, _ := unix.Pread(serviceLog, scratch[:], s.logSize-kept+offset)
		_ = writeAt(serviceLog, scratch[:max(0, n)], offset)
	}
	_ = unix.Ftruncate(serviceLog, kept)
	s.logSize = kept
}

// beginProbe reports whether the message was one, and not the end of the socket.
func (s *service) beginProbe(message string) bool {
	if s.probe.alive() {
		_ = unix.Kill(-s.probe.pid, unix.SIGKILL)
	}
	release(&s.probeOutput)
	s.probe, s.probeSaid = nil, nil
	words := strings.Split(message, "\x00")
	if len(words) < 2 {
		return false
	}
	var err error
	s.probeNumber = words[0]
	s.probe, s.probeOutput, err = s.start(words[1:])
	if err != nil {
		s.answer(err.Error())
	}
	return true
}

func (s *service) continueProbe() {
	const longestAnswer = 2048
	s.probeSaid = append(s.probeSaid, readSome(&s.probeOutput)...)
	s.probeSaid = s.probeSaid[max(0, len(s.probeSaid)-longestAnswer):]
	if s.probe == nil || s.probe.alive() {
		return
	}
	if code := exitCode(s.probe); code == "0" {
		s.answer("")
	} else {
		s.answer("exit code " + code + ": " + strings.TrimSpace(string(s.probeSaid)))
	}
	s.probe = nil
}

func (s *service) answer(failure string) {
	_ = unix.Send(serviceProbes, []byte(s.probeNumber+"\x00"+failure), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}
