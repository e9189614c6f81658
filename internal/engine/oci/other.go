//go:build !linux

package oci

import (
	"context"
	"errors"

	"github.com/sandq/sandq/internal/engine"
)

var errNotLinux = errors.New("the oci engine runs only on Linux: use engine: docker")

// Dial refuses.
func Dial(context.Context, engine.Spec, engine.Host) (engine.Engine, error) { return nil, errNotLinux }

// Diagnose finds that the host is not Linux.
func Diagnose(context.Context, engine.Spec, engine.Host) []Finding {
	return []Finding{{Topic: "system", Found: "it is not Linux", Advice: "use engine: docker", Fatal: true}}
}
