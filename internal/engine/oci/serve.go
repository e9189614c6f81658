package oci

import "github.com/sandq/sandq/internal/engine/oci/shim"

func init() { shim.Serve() }
