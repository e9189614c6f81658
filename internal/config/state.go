package config

import (
	"os"
	"path/filepath"
)

// StateDir is the folder for what a user's commands keep from one run to the next.
func StateDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); state != "" {
		return filepath.Join(state, "sandq"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".local", "state", "sandq"), nil
}
