package wire

import (
	"encoding/binary"
	"errors"
	"io"
)

// Version changes whenever a frame does. A leased session whose supervisor has another version starts again from its
// files.
const Version = 3

// Kind says what a frame holds.
type Kind byte

// The kinds; the package comment gives their order.
const (
	Hello Kind = iota + 1
	Ready
	Prepare
	File
	Data
	Stdin
	Run
	Input
	InputEnd
	InputTaken
	_ // two numbers that are no longer used
	_
	Stop
	Stdout
	Stderr
	Report
	Exit
	Done
	Series
	SeriesEnd
	Call
	CallData
	State
	Answer
	Ping
	Resume
	Entry
	Keep
	Ports
	TunnelDial
	TunnelOpen
	TunnelData
	TunnelTaken
	TunnelEnd
	TunnelClose
	kinds
)

// The bounds.
const (
	HeaderSize = 9
	// Chunk is the largest payload of most kinds.
	Chunk = 64 << 10
	// LargestSpec has room for all the arguments and variables that the kernel takes.
	LargestSpec   = 4 << 20
	LargestSeries = 256 << 10
	// LargestReport bounds the Report frames of one step together.
	LargestReport = 16 << 20
	// MaxHarness fits in one message on the zygote's socket.
	MaxHarness = 128 << 10
)

// ErrProtocol means that the other end sent what the protocol does not allow.
var ErrProtocol = errors.New("the supervisor's protocol was broken")

// Frame is one message.
type Frame struct {
	Kind    Kind
	ID      uint32
	Payload []byte
}

// OfTunnel reports whether the frame's id is a tunnel's.
func (k Kind) OfTunnel() bool { return k >= TunnelDial && k <= TunnelClose }

func (k Kind) largest() uint32 {
	switch k {
	case Prepare, Call:
		return LargestSpec
	case Series:
		return LargestSeries
	default:
		return Chunk
	}
}

// Append adds one frame to out.
func Append(out []byte, kind Kind, id uint32, payload []byte) []byte {
	out = binary.LittleEndian.AppendUint32(append(out, byte(kind)), id)
	return append(binary.LittleEndian.AppendUint32(out, uint32(len(payload))), payload...)
}

// ParseHeader returns a frame without its payload, and the payload's size.
func ParseHeader(header [HeaderSize]byte) (Frame, int, error) {
	kind, size := Kind(header[0]), binary.LittleEndian.Uint32(header[5:])
	if kind < Hello || kind >= kinds || size > kind.largest() {
		return Frame{}, 0, ErrProtocol
	}
	return Frame{Kind: kind, ID: binary.LittleEndian.Uint32(header[1:])}, int(size), nil
}

// ReadFrame reads a frame of the supervisor's, none of which is larger than a [Chunk].
func ReadFrame(stream io.Reader) (Frame, error) { return ReadFrameInto(stream, nil) }

// ReadFrameInto is [ReadFrame] with the payload in the buffer, if it fits.
func ReadFrameInto(stream io.Reader, buffer []byte) (Frame, error) {
	var header [HeaderSize]byte
	if _, err := io.ReadFull(stream, header[:]); err != nil {
		return Frame{}, err
	}
	frame, size, err := ParseHeader(header)
	if err != nil || size > Chunk {
		return Frame{}, ErrProtocol
	}
	if buffer == nil || len(buffer) < size {
		buffer = make([]byte, size)
	}
	frame.Payload = buffer[:size]
	_, err = io.ReadFull(stream, frame.Payload)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return frame, err
}

// Cut takes the first frame off data. If that is incomplete, the frame's Kind is zero.
func Cut(data []byte) (first Frame, rest []byte, err error) {
	if len(data) < HeaderSize {
		return Frame{}, data, nil
	}
	first, size, err := ParseHeader([HeaderSize]byte(data))
	if err != nil || len(data) < HeaderSize+size {
		return Frame{}, data, err
	}
	first.Payload = data[HeaderSize : HeaderSize+size]
	return first, data[HeaderSize+size:], nil
}
