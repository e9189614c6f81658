// Package wire is the protocol between a worker and a container's supervisor.
//
// Both directions carry frames: a [Kind], the id of a step, the payload's
// length and the payload. Numbers are little-endian, and every kind has a
// largest size. The worker picks the ids. One step runs at a time, and the frames of
// calls may come between its own.
//
//	worker                          supervisor
//	Hello(Config)               ->
//	                            <-  Ready(Abilities)
//	Prepare(Spec)               ->
//	File(FileHeader), Data...   ->  any number of files
//	Stdin...                    ->  a stdin that is a file
//	Run                         ->
//	Input                       ->  live stdin; the next waits for InputTaken
//	InputEnd                    ->
//	Stop                        ->
//	                            <-  Stdout, Stderr, InputTaken...
//	                            <-  Report..., Exit(Ending)
//	                            <-  File(FileHeader), Data...: the collected files
//	                            <-  Done(Cleanup)
//
// Hello and Ready carry the [Version] in place of an id. Frames that control a
// step are ignored once it has ended.
//
// A Series frame holds the frames from Prepare to Run of several steps, all
// with its id. They run in turn, up to a Stop or a scrub that fails, and
// SeriesEnd follows the last Done.
//
// Calls are about the processes beside the steps. The supervisor holds all that
// is known of those, so each call stands alone:
//
//	Call(Request), CallData...  ->  with no other frame between them
//	                            <-  Stdout, Stderr, State(ProcessState)...
//	                            <-  Answer(Outcome)
//
// After a Keep, the supervisor outlives its stream. A worker can then start a
// program that passes its own stdin and stdout to the supervisor's socket, with
// the payload of its first frame. The old stream ends with an empty Resume.
//
//	Keep(Keeping)               ->
//	                            <-  Answer(Outcome)
//	Resume(Takeover)            ->  on the new stream
//	                            <-  Ready(Abilities), Resume(Remains)
//
// A tunnel is a TCP connection, with an id of its own. The worker dials one to a
// port, or the supervisor accepts one on [ProxyPort]:
//
//	TunnelDial(Count)           ->  only for a port
//	                            <-  TunnelOpen
//	TunnelData...              <->  as much as the [Credit] allows
//	TunnelTaken(Count)...      <->
//	TunnelEnd                  <->  no more data in this direction
//	TunnelClose(Closing)        ->  in either order; after both, its place is free
//	                            <-  TunnelClose
//
// The worker acknowledges what it reads with Ping; see [Window].
//
// The supervisor always reads its input, so a Stop is never stuck. When the
// worker does not read, the container's output waits.
package wire
