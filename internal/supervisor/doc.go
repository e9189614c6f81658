// Package supervisor holds the program that runs as PID 1 of a sandbox, and
// the worker's end of its stream.
//
// The supervisor is standard-library Python, because images have it and it
// needs no mount or binary for each architecture. A second process keeps one
// child forked ahead; for each step the supervisor hands that child a request,
// relays its output, ends its processes and scrubs the container.
//
// The worker first sends the supervisor's source, as a marshalled list of
// files, to a small bootstrap. After the READY frame, it sends requests: a
// fixed header, then the marshalled request (or, for a plain step, just its
// source) and the step's stdin. A STOP header ends the running step. The
// supervisor answers in frames of a kind, a length and a payload: any number of
// STDOUT, STDERR and REPORT frames, one EXIT, and one CLEAN if a scrub was asked
// for. Numbers are little-endian.
//
// A SERIES header wraps several requests. They are answered in turn, up to a
// STOP or an unclean scrub, and a SERIES_END frame follows the last.
//
// A job shares the supervisor's user, so nothing that arrives is trusted:
// every frame is bounded, and a supervisor that does not end a stopped step
// loses its container.
package supervisor
