//go:build linux

package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	tcpSocket = unix.SOCK_STREAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	// longestTable bounds how much of a table of sockets is read. Linux lists the listening ones first.
	longestTable = 512 << 10
)

// loopback lists a port's addresses. Node binds "localhost" to the second alone.
func loopback(port int) []unix.Sockaddr {
	return []unix.Sockaddr{
		&unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}},
		&unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}},
	}
}

func listenForProxy() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, tcpSocket, 0)
	if err != nil {
		return none, err
	}
	if err := unix.Bind(fd, loopback(wire.ProxyPort)[0]); err != nil {
		return none, err
	}
	return fd, unix.Listen(fd, unix.SOMAXCONN)
}

// startConnecting returns a socket that becomes writable once it has connected or failed, or none.
func startConnecting(address unix.Sockaddr) int {
	family := unix.AF_INET6
	if _, short := address.(*unix.SockaddrInet4); short {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, tcpSocket, 0)
	if err != nil {
		return none
	}
	if err := unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		release(&fd)
	}
	return fd
}

func connected(fd int) bool {
	errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return err == nil && errno == 0
}

// abort closes a socket so that its peer gets an error, not what looks like the end of a reply.
func abort(fd *int) {
	_ = unix.SetsockoptLinger(*fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	release(fd)
}

// reachable are the wildcard and loopback addresses, as a little-endian kernel prints them.
var reachable = []string{
	"00000000", "0100007F",
	"00000000000000000000000000000000", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F",
}

// listeningPorts is the payload of Ports.
func listeningPorts() (ports []byte) {
	const local, state, listening = 1, 3, "0A"
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, err := os.Open(name)
		if err != nil {
			continue
		}
		for rows := bufio.NewScanner(io.LimitReader(table, longestTable)); rows.Scan(); {
			fields := strings.Fields(rows.Text())
			if len(fields) <= state || fields[state] != listening {
				continue
			}
			address, number, _ := strings.Cut(fields[local], ":")
			if port, err := strconv.ParseUint(number, 16, 16); err == nil && slices.Contains(reachable, address) {
				ports = binary.LittleEndian.AppendUint16(ports, uint16(port))
			}
		}
		_ = table.Close()
	}
	return ports
}
