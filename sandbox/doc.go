// Package sandbox turns an operator's [Definition] into locked-down containers.
//
// [Open] checks the engine and gets the images. [Sandbox.Start] then starts what one scope needs: a
// [Container] for its jobs and, if the definition asks for them, services and private
// networks. [Container.Remove] removes them all.
//
// Running a job makes no call to the engine. The job is sent over one attached stream to the
// supervisor, the container's PID 1, which exits when that stream closes, unless [Container.Keep]
// has given it a lease.
package sandbox
