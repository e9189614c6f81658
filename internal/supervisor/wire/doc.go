// Package wire is the protocol between a worker and a container's supervisor.
//
// Both directions carry frames: a [Kind], the id of a step, the payload's
// length and the payload. Numbers are little-endian, and every kind has a
// largest size. The worker picks the ids, and the frames of different steps may
// interleave.
//
//	worker                          supervisor
//	Hello(Config)               ->
//	                            <-  Ready(Abilities)
//	Prepare(Spec)               ->
//	File(FileHeader), Data...   ->  any number of files
//	Stdin...                    ->  a stdin that is a file
//	Run                         ->
//	Input                       ->  live stdin; the next waits for InputTaken
//	InputEnd, Signal, Resize    ->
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
// The supervisor always reads its input, so a Stop is never stuck. When the
// worker does not read, the output of all the container's steps waits.
package wire
