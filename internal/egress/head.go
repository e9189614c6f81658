package egress

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"sync/atomic"
)

// The bounds of a request's or a reply's head, without the blank line that ends it. Package http bounds
// only the bytes, and a head of tiny lines takes twenty times its size once it is parsed.
const longestHead, mostHeadLines = 64 << 10, 256

var errLargeHead = fmt.Errorf("the head has more than %d bytes or %d lines", longestHead, mostHeadLines)

// headBound is a connection whose reads fail past those bounds, until it is lifted.
type headBound struct {
	net.Conn
	reader       *bufio.Reader
	bytes, lines int
	lifted       atomic.Bool
}

func boundHead(conn net.Conn) *headBound {
	return &headBound{Conn: conn, reader: bufio.NewReader(conn)}
}

// lift is called once the head has been read.
func (c *headBound) lift() { c.lifted.Store(true) }

func (c *headBound) CloseWrite() error { return closeWrite(c.Conn) }

// Read gives the head a line at a time, so that none of the body is counted.
func (c *headBound) Read(buffer []byte) (int, error) {
	if c.lifted.Load() {
		return c.reader.Read(buffer)
	}
	if _, err := c.reader.Peek(1); err != nil {
		return 0, err
	}
	line, _ := c.reader.Peek(min(len(buffer), c.reader.Buffered()))
	if end := bytes.IndexByte(line, '\n'); end >= 0 {
		line = line[:end+1]
		c.lines++
	}
	if c.bytes += len(line); c.bytes > longestHead+len("\r\n\r\n") || c.lines > mostHeadLines+1 {
		return 0, errLargeHead
	}
	return c.reader.Read(buffer[:len(line)])
}
