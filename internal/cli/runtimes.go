package cli

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sandq/sandq/images"
	"github.com/sandq/sandq/internal/config"
)

// CacheFolder is a folder of the user's cache, which may not exist yet. It is empty if there is no cache.
func CacheFolder(name string) string {
	folder, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(folder, "sandq", name)
}

// RuntimeFolder returns a folder from which one of [images.Benchmarks] can be built.
func RuntimeFolder(image string) (string, error) {
	folder := CacheFolder(filepath.Join("images", image))
	if folder == "" {
		return "", errors.New("there is no cache folder: set HOME or XDG_CACHE_HOME")
	}
	wanted, err := images.Benchmarks.ReadFile(image + "/Dockerfile")
	if err != nil {
		return "", err
	}
	path := filepath.Join(folder, "Dockerfile")
	// Another run may be building from it.
	if found, err := os.ReadFile(path); err == nil && string(found) == string(wanted) {
		return folder, nil
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	return folder, os.WriteFile(path, wanted, 0o600)
}

// AddRuntimes adds a copy of the built-in sandbox for each of [images.Benchmarks], under that image's name.
func AddRuntimes(builtIn *config.Config) error {
	folders, err := images.Benchmarks.ReadDir(".")
	if err != nil {
		return err
	}
	for _, folder := range folders {
		runtime := builtIn.Sandboxes[0]
		runtime.Name, runtime.Image = folder.Name(), ""
		if runtime.DockerPath, err = RuntimeFolder(folder.Name()); err != nil {
			return err
		}
		builtIn.Sandboxes = append(builtIn.Sandboxes, runtime)
	}
	return nil
}
