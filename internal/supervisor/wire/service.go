package wire

// On an engine with no daemon, the supervisor is also PID 1 of each service:
//
//	supervisor service WATCHED_MEMORY FOLDER PROGRAM ARGUMENT...
//
// It ends when the service does, with the reason on stderr, or when its stdin hangs up. Its stdout is the
// log, a file that it reads, writes and keeps short. Descriptor 3 is a socket for probes: each message is
// a number and a command, joined by NULs, and ends the probe before it. An answer is the number, a NUL,
// and why the command failed.
const (
	ServiceTool = "service"
	// ServiceKilled is the reason of a service that was killed for its memory.
	ServiceKilled = "out of memory"
)
