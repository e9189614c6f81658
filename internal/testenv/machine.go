package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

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
	dockerfile := "FROM " + Image(t, "empty") + taskRecipe + more
	name := fmt.Sprintf("sandq-task:%.6x", sha256.Sum256([]byte(dockerfile)))
	lock := flock.New(filepath.Join(os.TempDir(), "sandq-image-task.lock"))
	require.NoError(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	if exec.Command("docker", "image", "inspect", name).Run() != nil {
		folder := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(folder, "Dockerfile"), []byte(dockerfile), 0o600))
		Output(t, "docker", "build", "--quiet", "--network", "none", "--tag", name, folder)
	}
	return name
}
