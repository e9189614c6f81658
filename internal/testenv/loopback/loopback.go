// Package loopback starts the throwaway Redis servers and proxies of tests and benchmarks.
package loopback

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
)

// These ports lie below those that the kernel hands out by itself. One of those could go to another
// socket before a server has bound it, or while that server is down.
const firstPort, portCount = 12000, 18000

var (
	portOffset = rand.Int64N(portCount) // keeps test packages apart
	portsTried atomic.Int64
)

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr() (addr string, err error) {
	for range portCount {
		addr = fmt.Sprint("127.0.0.1:", firstPort+(portOffset+portsTried.Add(1))%portCount)
		var listener net.Listener
		if listener, err = net.Listen("tcp", addr); err == nil {
			return addr, listener.Close()
		}
	}
	return "", err
}

// Redis is a redis-server that answers.
type Redis struct{ *exec.Cmd }

// StartRedis starts a server with its data in folder, and any further arguments.
func StartRedis(addr, folder string, args ...string) (Redis, error) {
	host, port, _ := net.SplitHostPort(addr)
	server := Redis{exec.Command("redis-server", append([]string{"--bind", host, "--port", port, "--dir", folder, "--save", ""}, args...)...)}
	if err := server.Start(); err != nil {
		return Redis{}, err
	}
	_, err := backoff.Retry(context.Background(), func() (any, error) { return nil, ping(addr) },
		backoff.WithBackOff(backoff.NewConstantBackOff(5*time.Millisecond)), backoff.WithMaxElapsedTime(30*time.Second))
	if err != nil {
		server.Kill()
		return Redis{}, fmt.Errorf("redis-server did not start: %w", err)
	}
	return server, nil
}

// TempRedis is a server on a free port, in a new folder that its user may put files in too.
type TempRedis struct {
	Addr, Folder string
	server       Redis
}

// StartTempRedis never shares a folder, since Redis would load any dump.rdb that it found there.
func StartTempRedis() (r TempRedis, err error) {
	if r.Addr, err = FreeAddr(); err != nil {
		return r, err
	}
	if r.Folder, err = os.MkdirTemp("", "sandq-redis-"); err != nil {
		return r, err
	}
	if r.server, err = StartRedis(r.Addr, r.Folder); err != nil {
		r.Remove()
	}
	return r, err
}

// Remove ends the server and deletes its folder.
func (r TempRedis) Remove() {
	r.server.Kill()
	_ = os.RemoveAll(r.Folder)
}

// Kill ends the server as a crash would. It is safe to repeat.
func (r Redis) Kill() {
	if r.Cmd != nil {
		_, _ = r.Process.Kill(), r.Wait()
	}
}

func ping(addr string) error {
	connection, err := net.Dial("tcp", addr) // go-redis would log each refusal
	if err != nil {
		return err
	}
	_ = connection.Close()
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1})
	defer func() { _ = client.Close() }()
	if err := client.Ping(context.Background()).Err(); !redis.IsAuthError(err) {
		return err
	}
	return nil
}
