package sandbox

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/changes"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

//go:embed testdata/tree.py
var treeScript string

const tenant = "tenant"

// keeper is a sandbox whose snapshots are deleted with the test.
type keeper struct {
	*Sandbox
	t *testing.T
}

func openKeeper(t *testing.T, def Definition, host Host) keeper {
	if host.Instance == "" {
		host.Instance = testenv.Instance(t)
	}
	s := openAs(t, def, host)
	t.Cleanup(func() {
		ctx := context.Background()
		all, err := s.Manifests(ctx)
		assert.NoError(t, err)
		for _, m := range all {
			assert.NoError(t, s.DeleteSnapshot(ctx, m.Tenant, m.Snapshot.ID))
		}
		assert.NoError(t, s.ExpireSnapshots(ctx))
		assert.Empty(t, testenv.SnapshotParts(t, host.Instance))
	})
	return keeper{s, t}
}

func machineOn(engineName, image string) Definition {
	def := DefaultMachine("test")
	def.Engine, def.Image = engineName, image
	return def
}

func (k keeper) from(id string) *Container {
	return start(k.t, k.Sandbox, Request{Tenant: tenant, Snapshot: id})
}

func (k keeper) save(c *Container, kind SnapshotKind) string {
	k.t.Helper()
	snapshot, err := c.Save(k.t.Context(), Saving{Kind: kind, Tenant: tenant, Lifetime: time.Hour})
	require.NoError(k.t, err)
	return snapshot.ID
}

func (k keeper) manifest(id string) (sent Manifest) {
	k.t.Helper()
	manifest, err := k.Manifest(k.t.Context(), tenant, id)
	require.NoError(k.t, err)
	encoded, err := json.Marshal(manifest)
	require.NoError(k.t, err)
	require.NoError(k.t, json.Unmarshal(encoded, &sent))
	return sent
}

func (k keeper) source(id string) LayerSource {
	return func(ctx context.Context, layer string) (io.ReadCloser, error) {
		stream, writer := io.Pipe()
		var exporting sync.WaitGroup
		exporting.Go(func() { _ = writer.CloseWithError(k.ExportLayer(ctx, tenant, id, layer, writer)) })
		k.t.Cleanup(exporting.Wait)
		return stream, nil
	}
}

// send moves a snapshot, and returns the layers that travelled.
func (k keeper) send(id string, to keeper) (layers []string) {
	k.t.Helper()
	open := func(ctx context.Context, layer string) (io.ReadCloser, error) {
		layers = append(layers, layer)
		return k.source(id)(ctx, layer)
	}
	require.NoError(k.t, to.ImportSnapshot(k.t.Context(), k.manifest(id), open))
	return layers
}

func (k keeper) run(c *Container, argv ...string) string {
	k.t.Helper()
	var output strings.Builder
	keep := func(_ limits.Stream, data []byte) bool {
		output.Write(data)
		return true
	}
	exit, err := c.Run(k.t.Context(), supervisor.Step{Argv: argv, Retain: true, Output: keep})
	require.NoError(k.t, err)
	require.True(k.t, exit.Cause == supervisor.Exited && exit.Code+exit.Signal == 0, "%+v: %s", exit, &output)
	return strings.TrimSpace(output.String())
}

func (k keeper) sh(c *Container, script string) string {
	k.t.Helper()
	return k.run(c, "sh", "-ec", script)
}

// edit changes the folders at random, and describes them. Odd edits are those that no Docker image can hold.
func (k keeper) edit(c *Container, seed int, odd bool, folders ...string) string {
	k.t.Helper()
	k.run(c, append([]string{"python3", "-c", treeScript, "edit", strconv.Itoa(seed), fmt.Sprint(odd)}, folders...)...)
	described := k.describe(c, folders...)
	require.Greater(k.t, strings.Count(described, "\n"), 5)
	return described
}

func (k keeper) describe(c *Container, folders ...string) string {
	k.t.Helper()
	return k.run(c, append([]string{"python3", "-c", treeScript, "describe"}, folders...)...)
}

// treeImage has files to edit and to delete in /tree and /volume.
func treeImage(t *testing.T, more string) string {
	return testenv.BuildImage(t, "FROM "+testenv.Image(t, "python")+`
RUN for root in /tree /volume; do for folder in a b/c b/d; do mkdir -p $root/$folder && \
    for name in a b e; do echo "x = 1" >$root/$folder/$name; done; done; done; find /tree /volume | xargs touch -d @0
`+more)
}

// firstSeed is 1, unless SANDQ_TEST_SEED asks for other trees.
func firstSeed() int {
	seed, _ := strconv.Atoi(os.Getenv("SANDQ_TEST_SEED"))
	return max(seed, 1) * 100
}

func TestEachSnapshotOfRandomEditsEqualsItsSource(t *testing.T) {
	testenv.Heavy(t, "chains of snapshots of a large image")
	t.Parallel()
	for name, more := range map[string]string{"with a volume": "VOLUME /volume", "with none": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := openKeeper(t, machineOn("", treeImage(t, more)), Host{})
			c := k.from("")
			for round, kind := range []SnapshotKind{KindSnapshot, KindSnapshot, KindSession, KindSnapshot} {
				want := k.edit(c, firstSeed()+round, round == 2, "/tree", "/volume")
				id := k.save(c, kind)
				require.NoError(t, c.Remove())
				c = k.from(id)
				require.Equal(t, want, k.describe(c, "/tree", "/volume"), "round %d", round)
				require.NoError(t, k.DeleteSnapshot(t.Context(), tenant, id))
			}
		})
	}
}

// otherOCI is an engine of its own, which has only a small image.
func otherOCI(t *testing.T, image string) keeper {
	host := Host{EngineDir: filepath.Join(t.TempDir(), "engine")}
	archive, err := exec.Command("docker", "save", image).Output()
	require.NoError(t, err)
	_, err = ImportImages(t.Context(), machineOn(EngineOCI, image), host, bytes.NewReader(archive), "")
	require.NoError(t, err)
	return openKeeper(t, machineOn(EngineOCI, image), host)
}

func TestEachMoveOfRandomEditsEqualsItsSource(t *testing.T) {
	t.Parallel()
	testenv.OnOCI(t)
	testenv.Heavy(t, "moves between three engines")
	image := treeImage(t, "VOLUME /volume")
	docker, oci := openKeeper(t, machineOn(EngineDocker, image), Host{}), openKeeper(t, machineOn(EngineOCI, image), Host{})
	other := otherOCI(t, testenv.TaskImage(t, ""))
	at, c := oci, oci.from("")
	for round, move := range []struct {
		to   keeper
		kind SnapshotKind
		odd  bool
	}{
		{docker, KindSnapshot, false}, {oci, KindSnapshot, false}, {docker, KindSession, true},
		{oci, KindSession, true}, {other, KindSnapshot, true}, {docker, KindSnapshot, false},
	} {
		at.edit(c, firstSeed()+50+round, false, "/tree", "/volume")
		at.edit(c, firstSeed()+70+round, move.odd, "/volume") // some storage drivers have no odd names elsewhere
		want := at.describe(c, "/tree", "/volume")
		id := at.save(c, move.kind)
		require.NoError(t, c.Remove())
		held, err := move.to.Manifests(t.Context())
		require.NoError(t, err)
		manifest := at.manifest(id)
		var lacking []string
		if move.to == other {
			lacking = append(lacking, manifest.Base.LayerID())
		}
		for _, layer := range manifest.Layers {
			if !slices.ContainsFunc(held, func(m Manifest) bool { return m.HasLayer(layer.ID) }) {
				lacking = append(lacking, layer.ID)
			}
		}
		assert.Equal(t, lacking, at.send(id, move.to), "round %d: only what the receiver lacks travels", round)
		assert.Equal(t, manifest.Snapshot, move.to.manifest(id).Snapshot)
		at, c = move.to, move.to.from(id)
		require.Equal(t, want, at.describe(c, "/tree", "/volume"), "round %d", round)
	}

	if testenv.Output(t, "docker", "info", "--format", "{{.Driver}}") == "fuse-overlayfs" {
		c = oci.from("")
		oci.sh(c, "touch /.wh.note")
		id := oci.save(c, KindSession)
		err := docker.ImportSnapshot(t.Context(), oci.manifest(id), oci.source(id))
		assert.ErrorContains(t, err, "/.wh.note", "what could not start there does not move there")
	}
}

func TestASnapshotOutlivesItsCopyAmongSharedImages(t *testing.T) {
	t.Parallel()
	testenv.OnOCI(t)
	def := machineOn(EngineOCI, testenv.TaskImage(t, ""))
	source := openKeeper(t, def, Host{})
	sharing := openKeeper(t, def, Host{EngineDir: filepath.Join(t.TempDir(), "engine"), SharedImages: source.host.EngineDir})
	c := source.from("")
	source.sh(c, "echo kept >/note")
	id := source.save(c, KindSession)
	assert.Len(t, source.send(id, sharing), 1)
	require.NoError(t, source.DeleteSnapshot(t.Context(), tenant, id))
	assert.Equal(t, "kept", sharing.sh(sharing.from(id), "cat /note"))
}

func TestAnImageTravelsToAnEngineThatCannotGetIt(t *testing.T) {
	t.Parallel()
	testenv.OnOCI(t)
	testenv.Heavy(t, "moves between three engines")
	own := "sandq-task:" + testenv.UniqueName()
	recipe := fmt.Sprintf("FROM %s\nRUN echo %s >/data/own\nVOLUME /data", testenv.TaskImage(t, ""), own)
	testenv.Output(t, "docker", "build", "--quiet", "--network=none", "--tag", own, testenv.BuildContext(t, recipe))
	docker := openKeeper(t, machineOn(EngineDocker, own), Host{})
	oci := otherOCI(t, testenv.TaskImage(t, ""))
	c := docker.from("")
	const look = "cat /data/* /note; ls /tmp; echo $TASK $PWD"
	want := docker.sh(c, "echo kept >/note; rm /tmp/built; "+look)
	id := docker.save(c, KindSession)
	require.NoError(t, c.Remove())
	assert.Len(t, docker.send(id, oci), 2)
	assert.Equal(t, want, oci.sh(oci.from(id), look))

	require.NoError(t, docker.DeleteSnapshot(t.Context(), tenant, id))
	testenv.Output(t, "docker", "rmi", own)
	docker = openKeeper(t, machineOn(EngineDocker, testenv.TaskImage(t, "")), Host{})
	assert.Len(t, oci.send(id, docker), 2)
	assert.Equal(t, want, docker.sh(docker.from(id), look))
	assert.Empty(t, oci.send(id, docker))
}

func TestASessionOfAnyProfileIsSavedFromOutsideAndStartsUnderOtherSettings(t *testing.T) {
	t.Parallel()
	def, host := local(t, "python"), Host{Instance: testenv.Instance(t)}
	def.Environment = map[string]string{"SET": "before"}
	former := openKeeper(t, def, host)
	c := former.from("")
	folders := []string{"/tmp/job", supervisor.HomeFolder, "/dev/shm"}
	want := former.edit(c, firstSeed(), true, folders...)
	former.sh(c, "head -c 2M /dev/zero >/tmp/large; mkdir /tmp/closed; echo in >/tmp/closed/a; ln /tmp/closed/a /tmp/link; chmod 0 /tmp/closed")
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), time.Hour))

	def.Environment = map[string]string{"SET": "after"}
	k := openKeeper(t, def, host)
	_, _, err := k.Resume(t.Context(), c.ID(), 1)
	require.ErrorIs(t, err, ErrOtherSettings)
	_, err = c.Save(t.Context(), Saving{Tenant: tenant, Lifetime: time.Hour})
	require.ErrorContains(t, err, "profile: machine")
	how := Saving{ID: "saved", Kind: KindSession, Tenant: tenant, Lifetime: time.Hour}
	_, err = k.SaveContainer(t.Context(), c.ID(), 1, how)
	require.NoError(t, err)
	require.ErrorIs(t, c.Thaw(t.Context()), ErrFencedOff)
	require.NoError(t, k.RemoveContainer(t.Context(), c.ID()))

	restored := k.from("saved")
	assert.Equal(t, want, k.describe(restored, folders...))
	assert.Equal(t, "after 0 2 in", k.sh(restored, "echo $SET $(stat -c %a /tmp/closed) $(stat -c %h /tmp/link) $(cat /tmp/link)"))
	listed, err := k.Snapshots(t.Context(), tenant)
	require.NoError(t, err)
	assert.Empty(t, listed, "it is not one of the user's")

	small := Request{Tenant: tenant, Snapshot: "saved", Budget: def.Budget}
	small.Budget.Scratch = limits.MiB
	_, err = k.Start(t.Context(), small)
	require.ErrorContains(t, err, "no space left", "it starts with all of its files, or not at all")
}

func TestAFrozenContainerStandsStillThroughASave(t *testing.T) {
	t.Parallel()
	k := openKeeper(t, machineOn("", testenv.TaskImage(t, "")), Host{})
	c := k.from("")
	k.sh(c, "touch /log; while echo >>/log; do sleep 0.01; done >/dev/null 2>&1 &")
	for range 2 {
		require.NoError(t, c.Freeze(t.Context()))
	}
	first := k.save(c, KindSession)
	time.Sleep(100 * time.Millisecond)
	lines := k.sh(k.from(first), "wc -l </log")
	assert.Equal(t, lines, k.sh(k.from(k.save(c, KindSnapshot)), "wc -l </log"))
	for range 2 {
		require.NoError(t, c.Thaw(t.Context()))
	}
	k.sh(c, "while [ $(wc -l </log) = "+lines+" ]; do sleep 0.01; done")
	require.NoError(t, c.Freeze(t.Context()), "and it can be removed so")
}

func TestAContainerIsThawedOnceItsEngineIsBack(t *testing.T) {
	t.Parallel()
	def := machineOn(EngineDocker, testenv.TaskImage(t, ""))
	relay := relayed(t, &def)
	k := openKeeper(t, def, Host{})
	c := k.from("")
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), time.Hour))
	require.NoError(t, c.Freeze(t.Context()))
	relay.Partition()
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	err := c.Thaw(brief)
	relay.Heal()
	require.Error(t, err)
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.Equal(collect, "false", testenv.Output(t, "docker", "inspect", "--format", "{{.State.Paused}}", c.ID()))
	})
	assert.Equal(t, "runs", k.sh(c, "echo runs"))
}

func TestABuiltImageHasItsOwnConfigInAnyOfItsTenantsSandboxes(t *testing.T) {
	t.Parallel()
	image, host := testenv.TaskImage(t, ""), Host{Instance: testenv.Instance(t)}
	k := openKeeper(t, machineOn("", image), host)
	c := k.from("")
	k.sh(c, "echo one >/built; rm /data/seed")
	step := Request{Tenant: tenant, Snapshot: k.save(c, KindImage)}
	described, err := k.ImageConfig(t.Context(), step)
	require.NoError(t, err)
	config := described.Config
	config.Env, config.User, config.WorkingDir = append(config.Env, "MORE=two"), "agent", "/home"
	_, err = k.CopySnapshot(t.Context(), step, Saving{ID: "tag", Kind: KindImage, Tenant: tenant, Lifetime: time.Hour, Config: &config})
	require.NoError(t, err)
	require.NoError(t, k.DeleteSnapshot(t.Context(), tenant, step.Snapshot))

	const look = "echo $(cat /built) $MORE $(ls /data) $(id -u)"
	built := Request{Tenant: tenant, Image: imageinfo.Built("tag"), Budget: k.def.Budget}
	assert.Equal(t, "one two 1000\n/home", k.sh(start(t, k.Sandbox, built), look+"; pwd"))
	def := Default("other")
	def.Image = image
	assert.Equal(t, "one two 65534", k.sh(start(t, openAs(t, def, host), built), look))
	built.Tenant = "stranger"
	_, err = k.Start(t.Context(), built)
	require.ErrorIs(t, err, ErrNoSnapshot)
}

func TestAllThatSnapshotsHoldCountsAgainstTheDiskLimit(t *testing.T) {
	t.Parallel()
	k := openKeeper(t, machineOn("", testenv.TaskImage(t, "")), Host{ImageDisk: 3 * limits.MiB})
	c := k.from("")
	for round := 0; ; round++ {
		require.Less(t, round, 3, "each deleted snapshot is still held by the session that started from it")
		k.sh(c, fmt.Sprintf("head -c 1200000 /dev/urandom >/file-%d", round))
		snapshot, err := c.Save(t.Context(), Saving{Tenant: tenant, Lifetime: time.Hour})
		if err != nil {
			require.ErrorIs(t, err, ErrDiskFull)
			require.Positive(t, round)
			break
		}
		require.NoError(t, c.Remove())
		c = k.from(snapshot.ID)
		require.NoError(t, k.DeleteSnapshot(t.Context(), tenant, snapshot.ID))
	}
	k.sh(c, "head -c 4000000 /dev/urandom >/large")
	_, err := c.Save(t.Context(), Saving{Tenant: tenant, Lifetime: time.Hour})
	require.ErrorIs(t, err, ErrDiskFull)
	k.save(c, KindSession) // a session's files are never refused
}

func TestARestoredSessionsFilesStillCountAgainstItsDiskBudget(t *testing.T) {
	t.Parallel()
	k := openKeeper(t, machineOn("", testenv.TaskImage(t, "")), Host{})
	request := Request{Tenant: tenant, Budget: limits.Budget{Disk: 8 * limits.MiB}}
	c := start(t, k.Sandbox, request)
	k.sh(c, "head -c 6000000 /dev/urandom >/first")
	require.False(t, c.OverranDisk())
	request.Snapshot = k.save(c, KindSession)

	c = start(t, k.Sandbox, request)
	more := supervisor.Step{
		Argv: []string{"sh", "-c", "head -c 6000000 /dev/urandom >/second"}, Retain: true,
		Output: func(limits.Stream, []byte) bool { return true },
	}
	_, err := c.Run(t.Context(), more)
	require.NoError(t, err)
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.True(collect, c.OverranDisk()) })
	assert.Len(t, k.manifest(k.save(c, KindSession)).Layers, 1, "saving again adds no layer")
}

func TestABadImportLeavesNothing(t *testing.T) {
	t.Parallel()
	k := openKeeper(t, machineOn("", testenv.TaskImage(t, "")), Host{ImageDisk: limits.MiB})
	c := k.from("")
	k.sh(c, "head -c 500000 /dev/urandom >/file")
	id := k.save(c, KindSnapshot)
	manifest := k.manifest(id)
	var whole, large bytes.Buffer
	require.NoError(t, k.ExportLayer(t.Context(), tenant, id, manifest.Layers[0].ID, &whole))
	require.ErrorIs(t, k.ExportLayer(t.Context(), "stranger", id, manifest.Layers[0].ID, io.Discard), ErrNoSnapshot)
	require.ErrorIs(t, k.ExportLayer(t.Context(), tenant, id, "../other", io.Discard), ErrNoSnapshot)
	require.NoError(t, k.DeleteSnapshot(t.Context(), tenant, id))

	receive := func(ctx context.Context, m Manifest, stream io.ReadCloser) error {
		return k.ImportSnapshot(ctx, m, func(context.Context, string) (io.ReadCloser, error) { return stream, nil })
	}
	of := func(stream []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(stream)) }
	damaged := bytes.Clone(whole.Bytes())
	damaged[len(damaged)/2]++
	require.ErrorIs(t, receive(t.Context(), manifest, of(damaged)), changes.ErrDamaged)
	require.ErrorIs(t, receive(t.Context(), manifest, of(whole.Bytes()[:whole.Len()-1])), changes.ErrDamaged)
	w := changes.NewWriter(&large)
	for i := range 1000 {
		require.NoError(t, w.Add(&changes.Entry{Kind: changes.Folder, Name: strconv.Itoa(i)}))
	}
	require.NoError(t, w.Close())
	require.ErrorIs(t, receive(t.Context(), manifest, of(large.Bytes())), ErrDiskFull)

	ctx, giveUp := context.WithCancel(t.Context())
	stalled, writer := io.Pipe()
	go func() {
		_, _ = writer.Write(whole.Bytes()[:400_000])
		giveUp()
	}()
	require.Error(t, receive(ctx, manifest, stalled))

	misnamed := manifest
	misnamed.Layers = []engine.Layer{{ID: "../../containers"}}
	require.ErrorContains(t, receive(t.Context(), misnamed, of(whole.Bytes())), "cannot be layer 1")
	assert.Empty(t, testenv.SnapshotParts(t, k.host.Instance))

	require.NoError(t, receive(t.Context(), manifest, of(whole.Bytes())))
	assert.Equal(t, k.sh(c, "md5sum /file"), k.sh(k.from(id), "md5sum /file"))
}

func TestASnapshotThatTheLastReleaseCommittedStartsAndMoves(t *testing.T) {
	t.Parallel()
	testenv.Heavy(t, "a commit, and a move of a whole image")
	image := testenv.TaskImage(t, "")
	k := openKeeper(t, machineOn(EngineDocker, image), Host{})
	assert.NotEqual(t, k.FormerEngineKey(), k.EngineKey())
	assert.Equal(t, k.EngineKey(), open(t, machineOn(EngineDocker, image)).EngineKey())
	id := engine.SnapshotID(k.FormerEngineKey(), k.host.Instance)
	record := fmt.Sprintf(`{"v":1,"Tenant":%q,"Snapshot":{"id":%q,"sandbox":"test","bytes":5,"created":"2020-01-01T00:00:00Z",`+
		`"expires":%q},"Source":{"Environment":"A=b\u0000","Grace":1}}`, tenant, id, time.Now().Add(time.Hour).Format(time.RFC3339))
	source := testenv.Output(t, "docker", "create", "--network=none", "--label=sandq.snapshot="+id, "--label=sandq.snapshot.bytes=5",
		"--label=sandq.snapshot.record="+record, "--label=sandq.instance="+k.host.Instance, "--label=sandq.managed=true",
		"--env=UNSET", image, "sh", "-c", "echo kept >/note")
	testenv.Output(t, "sh", "-ec", `docker start -a "$0"; docker commit "$0" "$1"; docker rm "$0"`, source, "sandq-snapshot:"+id)

	listed, err := k.Snapshots(t.Context(), tenant)
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, "A=b\x00", listed[0].Source.Environment)
	_, err = k.Snapshot(t.Context(), "stranger", id)
	require.ErrorIs(t, err, ErrNoSnapshot)
	c := k.from(id)
	assert.Equal(t, "kept one", k.sh(c, "echo more >/later; echo $(cat /note) $TASK"))
	later := k.save(c, KindSnapshot)
	if testenv.Engine() == EngineOCI {
		oci := openKeeper(t, machineOn(EngineOCI, image), Host{})
		k.send(id, oci)
		assert.Len(t, k.send(later, oci), 1)
		assert.Equal(t, "kept more one", k.sh(oci.from(later), "echo $(cat /note /later) $TASK"))
	}
	require.NoError(t, k.DeleteSnapshot(t.Context(), tenant, id))
	assert.Equal(t, "kept more", k.sh(k.from(later), "echo $(cat /note /later)"))
	base := k.manifest(later).Base
	byName := Request{Image: "sandq-base:" + base.LayerID(), Budget: k.def.Budget}
	_, err = k.Start(t.Context(), byName)
	require.ErrorAs(t, err, new(*jobs.FieldError), "no job can name it as its image")
}
