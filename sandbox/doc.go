// Package sandbox turns an operator's [Definition] into locked-down
// containers.
//
// [Open] checks the engine and gets the images. [Sandbox.Start] then starts
// one scope's topology: a [Container] for its jobs and, if the definition asks
// for them, services, an egress proxy and private networks, which all go with
// [Container.Remove].
//
// A job costs no call to the Docker API: it travels over one attached stream to
// the supervisor, the container's PID 1, which exits when that stream closes.
package sandbox
