package supervisor

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/sandq/sandq/limits"
)

// These mirror python/_sandq/wire.py and child.py.
const (
	frameStdout = iota
	frameStderr
	frameReport
	frameExit
	frameClean
	frameReady
	frameSeriesEnd

	noteOutOfMemory      = 1
	noteNewInterpreter   = 2
	noteInterpreterAlive = 4

	frameHeaderSize = 5
	exitSize        = 30
	largestFrame    = 64 << 10
	largestReport   = 16 << 20
)

var errProtocol = errors.New("the supervisor broke its protocol")

// reply is what the supervisor said of one step.
type reply struct {
	Exit
	newInterpreter, interpreterAlive bool
	// refused is true if the step's Output would take no more.
	refused bool
}

func newFrameReader(stream io.Reader) *bufio.Reader {
	return bufio.NewReaderSize(stream, frameHeaderSize+largestFrame)
}

// readFrame's payload is valid until the next read.
func readFrame(stream *bufio.Reader) (kind byte, payload []byte, err error) {
	header, err := stream.Peek(frameHeaderSize)
	if err != nil {
		return 0, nil, err
	}
	size := binary.LittleEndian.Uint32(header[1:])
	if size > largestFrame {
		return 0, nil, errProtocol
	}
	frame, err := stream.Peek(frameHeaderSize + int(size))
	if err != nil {
		return 0, nil, err
	}
	_, err = stream.Discard(len(frame))
	return frame[0], frame[frameHeaderSize:], err
}

// readReply reads up to and including the EXIT frame.
func readReply(stream *bufio.Reader, output func(limits.Stream, []byte)) (reply, error) {
	var report []byte
	for {
		kind, payload, err := readFrame(stream)
		switch {
		case err != nil:
			return reply{}, err
		case kind == frameStdout:
			output(limits.Stdout, payload)
		case kind == frameStderr:
			output(limits.Stderr, payload)
		case kind == frameReport && len(report) < largestReport:
			report = append(report, payload...)
		case kind == frameExit && len(payload) == exitSize && Cause(payload[0]) <= RunLimitReached:
			answer := parseExit(payload)
			return answer, answer.addReport(report)
		default:
			return reply{}, errProtocol
		}
	}
}

func parseExit(payload []byte) reply {
	number := func(offset int) uint64 { return binary.LittleEndian.Uint64(payload[offset:]) }
	notes, waitStatus := payload[1], binary.LittleEndian.Uint32(payload[2:])
	return reply{
		Exit: Exit{
			Cause:       Cause(payload[0]),
			Code:        int(waitStatus >> 8 & 0xff),
			Signal:      int(waitStatus & 0x7f),
			OutOfMemory: notes&noteOutOfMemory != 0,
			Wall:        duration(math.Float64frombits(number(6))),
			CPU:         duration(math.Float64frombits(number(14))),
			MaxRSS:      limits.Bytes(uint32(number(22))) * limits.KiB,
		},
		newInterpreter:   notes&noteNewInterpreter != 0,
		interpreterAlive: notes&noteInterpreterAlive != 0,
	}
}

func duration(seconds float64) time.Duration {
	if limits.Seconds(seconds).Validate() != nil {
		return 0
	}
	return limits.Seconds(seconds).Duration()
}

func (r *reply) addReport(report []byte) error {
	if len(report) == 0 {
		return nil
	}
	kind, text := report[0], report[1:]
	switch kind {
	case 'N':
		r.Cause, r.Detail = NotFound, fmt.Sprintf("%.500s", text)
	case 'P':
		r.Cause, r.Detail = NotPrepared, fmt.Sprintf("%.500s", text)
	case 'C':
		var cell struct {
			Code       uint8    `json:"code"`
			Value      *string  `json:"value"`
			Figures    [][]byte `json:"figures"`
			CPUSeconds float64  `json:"cpu_seconds"`
			MaxRSSKiB  uint32   `json:"max_rss_kib"`
		}
		if json.Unmarshal(text, &cell) != nil {
			return errProtocol
		}
		r.Code, r.Value, r.Figures = int(cell.Code), cell.Value, cell.Figures
		r.CPU, r.MaxRSS = duration(cell.CPUSeconds), limits.Bytes(cell.MaxRSSKiB)*limits.KiB
	default:
		return errProtocol
	}
	return nil
}
