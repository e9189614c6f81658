package pool_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// smallDisk is a machine's session.
type smallDisk struct {
	fixture
	*inside.Session
}

func newSmallDisk(t *testing.T, size limits.Bytes) smallDisk {
	p := newPool(t, "empty", machineOf(testenv.TaskImage(t, "VOLUME /data")),
		func(_ *pool.Config, d *sandbox.Definition) { d.Budget.Disk = size })
	p.stdout(t, onDisk("echo kept > /kept"))
	container, found := p.Visit("", p.Sessions()[0].Key)
	require.True(t, found)
	return smallDisk{p, inside.Over(container.Call)}
}

func onDisk(script string) jobs.Job { return inSession("s", sh(script)) }

// fill goes on writing until it is noticed, within a bound.
func fill(folder string) string {
	return "mkdir -p " + folder + "; for i in $(seq 400); do head -c 524288 /dev/zero > " + folder + "/$RANDOM$i; sleep 0.02; done; sleep 60"
}

func (d smallDisk) start(t *testing.T, script string) string {
	process, err := d.Start(t.Context(), inside.Command{Argv: []string{"sh", "-c", script}})
	require.NoError(t, err)
	return process.ID
}

// stays clears up, and checks that the session has lost nothing else.
func (d smallDisk) stays(t *testing.T) {
	t.Helper()
	result := d.expect(t, jobs.Succeeded, onDisk("rm -rf /junk; cat /kept"))
	assert.Equal(t, []any{"kept\n", false}, []any{result.Stdout, result.StateLost})
}

func TestAMachinesDiskIsBounded(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, 4*limits.MiB)
	d.expect(t, jobs.Failed, onDisk("truncate -s 5M one"))
	for name, script := range map[string]string{
		"a job that fills it": fill("/junk"),
		"blocks count":        "mkdir /junk; cd /junk; for i in $(seq 5000); do echo > $i; done",
	} {
		assert.Contains(t, d.expect(t, jobs.OutOfDisk, onDisk(script)).Error, "disk_bytes", name)
		d.stays(t)
	}
	d.expect(t, jobs.OutOfDisk, sh(fill("/data"))) // a volume counts

	bystander := d.start(t, "while :; do echo alive; sleep 0.1; done")
	writer, err := d.Wait(t.Context(), d.start(t, fill("/junk")))
	require.NoError(t, err)
	assert.Equal(t, []any{true, "SIGKILL"}, []any{writer.OutOfDisk, writer.Signal})
	d.stays(t)

	d.wait(t, d.start(t, "("+fill("/junk")+") >/dev/null 2>&1 &"))
	testenv.Eventually(t, func(c *assert.CollectT) {
		listing := d.start(t, "! grep -q 'seq 40[0]' /proc/[0-9]*/cmdline")
		assert.Equal(c, new(0), d.wait(t, listing).ExitCode, "one that has left its parent is stopped too")
	})
	files, err := d.Files("").List(t.Context(), "/junk", 1)
	require.NoError(t, err)
	assert.Less(t, len(files), 400)
	d.stays(t)
	spared, err := d.Process(t.Context(), bystander)
	require.NoError(t, err)
	assert.True(t, spared.Running, "a process that writes no file goes on")

	larger := sh("true")
	larger.Budget.Disk = limits.GiB
	assert.Equal(t, "budget.disk_bytes", d.expect(t, jobs.Rejected, larger).ErrorField)
}

func (d smallDisk) wait(t *testing.T, id string) inside.Process {
	process, err := d.Wait(t.Context(), id)
	require.NoError(t, err)
	return process
}

func TestAMachineThatGoesOnWritingRunsNothingUntilItIsSmaller(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, limits.MiB)
	for i := range 4 {
		d.expect(t, jobs.OutOfDisk, onDisk(fmt.Sprintf("mkdir -p /junk; for f in a b; do head -c 600000 /dev/zero > /junk/%d$f; done", i)))
	}
	assert.Contains(t, d.expect(t, jobs.OutOfDisk, onDisk("touch /ran")).Error, "file API")
	_, err := d.Start(t.Context(), inside.Command{Argv: []string{"touch", "/ran"}})
	require.ErrorIs(t, err, inside.ErrNoSpace)
	_, err = d.Files("").Stat(t.Context(), "/ran")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, d.Files("").Remove(t.Context(), "/junk", true))
	d.stays(t)
}

func TestAnUploadPastTheDiskBudgetIsRefused(t *testing.T) {
	t.Parallel()
	d := newSmallDisk(t, 8*limits.MiB)
	upload := func(name string, size limits.Bytes) error {
		_, err := d.Files("").Write(t.Context(), "/junk/"+name, bytes.NewReader(make([]byte, size)), 0)
		return err
	}
	require.NoError(t, upload("a", 5*limits.MiB))
	for range 5 { // more than may be under way, so each must have ended
		require.ErrorIs(t, upload("b", 5*limits.MiB), inside.ErrNoSpace)
	}
	require.ErrorIs(t, upload("a", 4*limits.MiB), inside.ErrNoSpace)
	withFile := onDisk("true")
	withFile.Files = map[string]string{"junk/d": strings.Repeat("x", 4<<20)}
	assert.Contains(t, d.expect(t, jobs.OutOfDisk, withFile).Error, "files do not fit")
	require.NoError(t, upload("c", 2*limits.MiB))
	assert.Equal(t, "/junk/a 5242880\n/junk/c 2097152\n", d.stdout(t, onDisk("test ! -e junk && stat -c '%n %s' /junk/*")))
	d.stays(t)

	var uploads sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		uploads.Go(func() {
			if err := upload(name, 5*limits.MiB); err != nil {
				assert.ErrorIs(t, err, inside.ErrNoSpace)
			}
		})
	}
	uploads.Wait()
	assert.Contains(t, []string{"0\n", "1\n"}, d.stdout(t, onDisk("ls /junk | wc -l")), "uploads at once share the room")
	d.stays(t)

	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for i := range 2500 {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: fmt.Sprint(i), Mode: 0o644, Size: 1}))
		_, _ = archive.Write([]byte("x"))
	}
	require.NoError(t, archive.Close())
	_, err := d.Files("").Unpack(t.Context(), "/junk", &packed)
	require.ErrorIs(t, err, inside.ErrNoSpace, "its blocks count")
	d.stays(t)
}
