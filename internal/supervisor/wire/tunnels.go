package wire

// ProxyPort is where the supervisor takes connections for the worker's proxy, on 127.0.0.1. It is
// above the ports that Linux hands out, and no well-known server's.
const ProxyPort = 61128

// The bounds of tunnels, which are TCP connections that the stream carries.
const (
	// MaxAccepted is how many connections to the proxy are carried at once. More wait in the kernel.
	MaxAccepted = 256
	// MaxDialled is how many connections to the container's ports are.
	MaxDialled = 128

	// A tunnel may always have ownWindow bytes on their way. It may have up to largestWindow while all
	// tunnels together have borrowed less than sharedWindow. So one that stalls cannot stop another.
	ownWindow, largestWindow, sharedWindow = 16 << 10, 512 << 10, 2 << 20
	// TakenBytes is the least that a TunnelTaken reports.
	TakenBytes = ownWindow / 2
)

// Dialled reports whether a tunnel's id is one that the worker picks. The supervisor's are even.
func Dialled(id uint32) bool { return id%2 == 1 }

// Credit is the flow control of one direction of all a stream's tunnels. Each tunnel has its own
// count of untaken bytes: those that were sent, and that no TunnelTaken has reported.
type Credit struct{ borrowed int }

// Room is how much a tunnel may send.
func (c *Credit) Room(untaken int) int {
	return min(largestWindow-untaken, max(0, ownWindow-untaken)+sharedWindow-c.borrowed)
}

// Add changes a tunnel's count.
func (c *Credit) Add(untaken *int, bytes int) {
	c.borrowed -= max(0, *untaken-ownWindow)
	*untaken += bytes
	c.borrowed += max(0, *untaken-ownWindow)
}

// Count is the payload of TunnelDial, where it is a port, and of TunnelTaken.
type Count struct{ N int }

func (m *Count) fields(c *codec) { number(c, &m.N) }

// Closing is the payload of the worker's TunnelClose.
type Closing struct {
	// Reset drops what has not been delivered, and shows the peer an error.
	Reset bool
}

func (m *Closing) fields(c *codec) { c.flags(&m.Reset) }
