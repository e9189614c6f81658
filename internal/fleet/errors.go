package fleet

import "errors"

// Errors that callers tell apart with [errors.Is].
var (
	ErrConflict    = errors.New("the id is already in use")
	ErrQueueFull   = errors.New("the queue is full")
	ErrTenantLimit = errors.New("too many jobs in flight")
	ErrNotFound    = errors.New("not found")
	ErrDiscarded   = errors.New("the result was saved by its producer and is no longer in Redis")
	ErrNoWorker    = errors.New("the worker is not connected")
	ErrPortClosed  = errors.New("nothing in the session listens on that port")
)

// ErrNoRoom is for a session or a snapshot that does not fit, and may later.
var ErrNoRoom = errors.New("there is no room")

// NoRoom is an [ErrNoRoom] that says why.
type NoRoom string

func (why NoRoom) Error() string { return string(why) }

// Is implements the interface of [errors.Is].
func (NoRoom) Is(target error) bool { return target == ErrNoRoom }

// The errors of a request for a session in which nothing runs. It was not carried out.
var (
	// ErrPaused is an [ErrConflict].
	ErrPaused error = Conflict("the session is paused; resume it first")
	// ErrDormant means that the session would run again for a job, as a saved one does.
	ErrDormant = errors.New("the session must be started again")
)
