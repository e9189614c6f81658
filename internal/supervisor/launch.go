package supervisor

import (
	"embed"
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
)

//go:embed python/bootstrap.py
var bootstrap string

//go:embed python/main.py python/_sandq/*.py
var source embed.FS

// Command is the argv of PID 1.
func Command() []string { return []string{"python3", "-I", "-S", "-c", bootstrap} }

// mostThreads is what maths libraries get in a container without a CPU cap:
// a thread for each core of a large host would use up the pids budget.
const mostThreads = 8

// Env is the environment that every step starts from.
func Env(cpus float64) []string {
	threads := mostThreads
	if cpus > 0 {
		threads = int(math.Ceil(cpus))
	}
	env := []string{
		"HOME=" + HomeFolder, "USER=sandq", "LOGNAME=sandq", "LANG=C.UTF-8",
		"PYTHONHASHSEED=0",   // forks share one seed anyway, and a fixed one makes verdicts repeat
		"PYTHONUNBUFFERED=1", // what a killed program printed is kept
	}
	for _, name := range []string{"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS"} {
		env = append(env, name+"="+strconv.Itoa(threads))
	}
	return env
}

// bundle is what the bootstrap unpacks.
func bundle(config *Config) ([]byte, error) {
	settings := marshal(nil, []any{config.Mounts, config.CPUs, config.Preload, config.roomy()})
	files := []any{[]any{jobFolder + "/_sandq/config", settings}}
	err := fs.WalkDir(source, "python", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := source.ReadFile(name)
		files = append(files, []any{path.Join(jobFolder, strings.TrimPrefix(name, "python/")), text})
		return err
	})
	return marshal(nil, files), err
}
