package testenv

import (
	"os/exec"
	"testing"
)

func ociObjects(testing.TB, string) []Object { return nil }

func isOnOCI(string) bool { return false }

func ociCommand(args ...string) *exec.Cmd { return exec.Command("runc", args...) }
