// Package supervisor is the worker's end of the program that runs as PID 1 of
// every container for steps, and holds that program's files.
//
//	pid1     the program: static Go, the same in every image
//	python   its zygote, which forks Python steps, and the interpreter of cells
//	wire     the protocol between the two ends
//	dist     the program, built for each architecture, compressed and embedded
//	builder  what builds dist and tells whether it is stale; rebuild is its command
//
// A job shares the supervisor's user, so nothing that arrives is trusted:
// every frame is bounded, and a supervisor that does not end a stopped step
// loses its container.
package supervisor
