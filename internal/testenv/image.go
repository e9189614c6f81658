package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var images sync.Map

// Image returns a local image of one of the kinds that scripts/image.sh
// knows, such as "python", pulling or building it if need be.
func Image(t testing.TB, kind string) string {
	t.Helper()
	if kind == "languages" || kind == "tools" {
		Heavy(t, "the "+kind+" image, which takes minutes to build")
	}
	if name, found := images.Load(kind); found {
		return name.(string)
	}
	name := Output(t, filepath.Join(Root(), "scripts", "image.sh"), kind)
	images.Store(kind, name)
	return name
}

// taskRecipe is small, since measuring or saving a container walks all its files on some storage drivers.
const taskRecipe = `
RUN ["/busybox", "sh", "-c", "/busybox mkdir -p /bin /tmp /root /home/agent /task /data && /busybox --install -s /bin && \
  export PATH=/bin && chmod 1777 /tmp && chown 1000:1000 /home/agent /task && echo built > /tmp/built && echo seed > /data/seed && \
  printf 'root:x:0:0::/root:/bin/sh\\nagent:x:1000:1000::/home/agent:/bin/sh\\n' > /etc/passwd && printf 'root:x:0:\\nagent:x:1000:\\n' > /etc/group"]
ENV PATH=/task/bin:/bin TASK=one OMP_NUM_THREADS=7
WORKDIR /task
`

// TaskImage returns an image like a coding task's: BusyBox, the users root and agent, the
// folder /task and some variables. more continues its Dockerfile.
func TaskImage(t testing.TB, more string) string {
	t.Helper()
	return BuildImage(t, "FROM "+Image(t, "empty")+taskRecipe+more)
}

// BuildImage has Docker build a Dockerfile, with files as pairs of name and text, and returns the image's
// name on both engines. The image stays, for the next run.
func BuildImage(t testing.TB, dockerfile string, files ...string) string {
	t.Helper()
	name := fmt.Sprintf("sandq-task:%.6x", sha256.Sum256([]byte(dockerfile+strings.Join(files, "\x00"))))
	if _, found := images.Load(name); !found {
		Output(t, filepath.Join(Root(), "scripts", "image.sh"), name, writeContext(t, dockerfile, files))
		images.Store(name, name)
	}
	return name
}

// BuildContext writes a Dockerfile, and files as pairs of name and text. Its content is unique.
func BuildContext(t *testing.T, dockerfile string, files ...string) string {
	return writeContext(t, strings.TrimSpace(dockerfile)+"\n# "+UniqueName()+"\n", files)
}

func writeContext(t testing.TB, dockerfile string, files []string) string {
	folder := t.TempDir()
	for pair := range slices.Chunk(append(files, "Dockerfile", dockerfile), 2) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, pair[0]), []byte(pair[1]), 0o644))
	}
	return folder
}
