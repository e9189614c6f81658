// Package oci is the engine with no daemon. It writes a bundle for each container, and has runc, crun or
// runsc run it, detached.
//
// All state is in the engine's folder, where several processes may work at once:
//
//	containers/ID/          a container that runs steps; see folder
//	containers/ID-SERVICE/  each of its services
//	supervisor/DIGEST/      the supervisor's files
//	images/                 package layers
//
// A container's root is mounted only in namespaces that end with it, so no crash leaves a mount.
package oci

// Finding is one thing that the engine needs of its host.
type Finding struct {
	Topic, Found string
	// Advice says how to get what is lacking. It is empty if nothing is.
	Advice string
	// Fatal means that the engine cannot run the sandbox.
	Fatal bool
}
