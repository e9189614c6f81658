package service_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

var builder, stranger = service.Caller{Tenant: "builder"}, service.Caller{Tenant: "stranger"}

// buildSite is a service whose default sandbox has room for one machine at a time.
type buildSite struct {
	service.Service
	t    *testing.T
	base string
}

func embeddedBuilds(t *testing.T) (buildSite, *pool.Pool) {
	base := testenv.TaskImage(t, "")
	machine, locked, closed := sandbox.DefaultMachine(jobs.DefaultSandbox), sandbox.Default("locked"), sandbox.DefaultMachine("closed")
	machine.Image, machine.AllowedImages, machine.MaxScopes = base, []string{"sandq-task:*"}, 1
	locked.Image, locked.AllowedImages = base, []string{"sandq-task:*"}
	closed.Image = testenv.Image(t, "empty")
	machine.Spares, locked.Spares, closed.Spares = new(0), new(0), new(0)
	defined := &config.Config{Sandboxes: []sandbox.Definition{machine, locked, closed}}
	embedded, err := service.OpenEmbedded(t.Context(), defined,
		pool.Config{Concurrency: 2, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() {
		deleteBuilt(t, embedded.Pool)
		assert.NoError(t, embedded.Close())
	})
	return buildSite{embedded, t, base}, embedded.Pool
}

// deleteBuilt keeps the tests' engine from filling with what would be cached for a week.
func deleteBuilt(t *testing.T, p *pool.Pool) {
	ctx := context.Background()
	opened, err := p.Open(ctx, jobs.DefaultSandbox)
	require.NoError(t, err)
	all, err := opened.Manifests(ctx)
	require.NoError(t, err)
	for _, built := range all {
		assert.NoError(t, opened.DeleteSnapshot(ctx, built.Tenant, built.Snapshot.ID))
	}
}

// queuedBuilds returns two servers of one Redis and one worker.
func queuedBuilds(t *testing.T) (sites [2]buildSite) {
	local, workers := embeddedBuilds(t)
	_, err := local.Policy(t.Context(), jobs.DefaultSandbox)
	require.NoError(t, err)
	redis := testenv.StartRedis(t)
	for i := range sites {
		queue, err := service.OpenQueue(t.Context(), store.Options{URL: redis.URL})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, queue.Close()) })
		sites[i] = buildSite{queue, t, local.base}
	}
	worker := consumer.New(sites[0].Fleet(), consumer.Over(workers), consumer.Config{DrainTime: time.Millisecond, DrainIdle: time.Millisecond})
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, worker.Run(ctx)) })
	t.Cleanup(func() { stop(); running.Wait() })
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.NoError(collect, worker.Ready()) })
	return sites
}

// build puts a FROM of the base before the instructions, unless there is a context.
func (s buildSite) build(caller service.Caller, request service.BuildRequest, instructions string) (build.Image, string, error) {
	var log strings.Builder
	request.Log = func(text string) { log.WriteString(text) }
	if request.Context == nil {
		request.Inline = "FROM " + s.base + "\n" + instructions
	}
	image, err := s.BuildImage(s.t.Context(), caller, request)
	return image, log.String(), err
}

func (s buildSite) shell(caller service.Caller, job jobs.Job, script string) jobs.Result {
	job.Command = []string{"sh", "-c", script}
	result, err := s.Run(s.t.Context(), service.Request{Caller: caller, Job: job})
	require.NoError(s.t, err)
	return result
}

func folderOf(t *testing.T, folder string) *build.Context {
	source, err := build.Folder(folder)
	require.NoError(t, err)
	return source
}

func TestABuiltImageIsItsTenantsAlone(t *testing.T) {
	t.Parallel()
	s, _ := embeddedBuilds(t)
	const instructions = "ARG WHO\nRUN echo made by $WHO | tee /made\nENV KEPT=yes\nUSER agent"
	request := service.BuildRequest{Tag: "mine:latest", Options: build.Options{Args: map[string]string{"WHO": "me"}}}
	image, log, err := s.build(builder, request, instructions)
	require.NoError(t, err)
	assert.Contains(t, log, "line 3: RUN echo made by $WHO | tee /made\nmade by me\n")

	const look = "echo $(cat /made) $KEPT $WHO $(id -u)"
	assert.Equal(t, "made by me yes 1000\n", s.shell(builder, jobs.Job{Image: "mine"}, look).Stdout)
	assert.Equal(t, "made by me yes 65534\n", s.shell(builder, jobs.Job{Image: image.Name, Sandbox: "locked"}, look).Stdout)
	assert.Contains(t, s.shell(builder, jobs.Job{Image: "mine", Sandbox: "closed"}, look).Error, "does not allow")
	for _, name := range []string{"mine", image.Name} {
		assert.Equal(t, "image", s.shell(stranger, jobs.Job{Image: name}, look).ErrorField)
		_, _, err := s.build(stranger, service.BuildRequest{}, "COPY --from="+name+" /made /")
		require.ErrorAs(t, err, new(*build.Error))
	}
	_, log, err = s.build(stranger, request, instructions)
	require.NoError(t, err)
	assert.NotContains(t, log, "cached")

	again, log, err := s.build(builder, request, instructions)
	require.NoError(t, err)
	assert.Equal(t, image, again)
	assert.NotContains(t, log, "made by me")

	_, _, err = s.build(builder, service.BuildRequest{Tag: "mine"}, "FROM mine\nENV KEPT=twice")
	require.NoError(t, err)
	_, err = s.DescribeImage(t.Context(), builder, "", image.Name)
	require.ErrorIs(t, err, fleet.ErrNotFound, "the image that had the tag")
	assert.Equal(t, "made by me twice 1000\n", s.shell(builder, jobs.Job{Image: "mine"}, look).Stdout)
}

func TestEachKindOfFailureIsNamed(t *testing.T) {
	testenv.Heavy(t, "a machine for each failure")
	t.Parallel()
	s, _ := embeddedBuilds(t)
	small := service.BuildRequest{Budget: limits.Budget{Memory: 32 * limits.MiB, Disk: limits.MiB}}
	for instruction, want := range map[string]build.Error{
		"RUN echo oops >&2; exit 3":        {Kind: build.Failed, Reason: "code 3", Output: "oops\n"},
		`RUN ["/missing"]`:                 {Kind: build.Failed},
		"COPY --chown=ghost <<E /a\nE":     {Kind: build.Failed, Reason: "ghost"},
		"COPY --from=" + s.base + " /no /": {Kind: build.Failed, Reason: `"/no"`},
		"RUN tail /dev/zero":               {Kind: build.Limit, Reason: "out_of_memory"},
		"FROM other/image":                 {Kind: build.Refused, Reason: "allowed_images"},
		"RUN for i in 1 2 3; do head -c 900000 /dev/urandom >/$i; done; sleep 30": {Kind: build.Limit, Reason: "disk"},
	} {
		_, _, err := s.build(builder, small, instruction)
		failure, _ := errors.AsType[*build.Error](err)
		require.NotNil(t, failure, "%s: %v", instruction, err)
		assert.Equal(t, []any{want.Kind, 2}, []any{failure.Kind, failure.Line}, err)
		assert.Contains(t, failure.Reason, want.Reason)
		assert.Contains(t, failure.Output, want.Output)
	}
	for field, request := range map[string]service.BuildRequest{
		"sandbox": {Sandbox: "locked"}, "tag": {Tag: "two words"}, "budget.memory_bytes": {Budget: limits.Budget{Memory: 100 * limits.GiB}},
	} {
		_, _, err := s.build(builder, request, "")
		refusal, _ := errors.AsType[*jobs.FieldError](err)
		require.NotNil(t, refusal, err)
		assert.Equal(t, field, refusal.Field)
	}
	sessions, err := s.Sessions(t.Context(), builder)
	require.NoError(t, err)
	assert.Empty(t, sessions)
}

func TestServersShareEachStepAndItsFailure(t *testing.T) {
	testenv.Heavy(t, "steps that wait for other builds")
	t.Parallel()
	sites := queuedBuilds(t)
	together := func(instructions string) (images map[string]bool, log string, failures int) {
		var mu sync.Mutex
		var building sync.WaitGroup
		images = map[string]bool{}
		for i := range 6 {
			building.Go(func() {
				image, said, err := sites[i%2].build(builder, service.BuildRequest{Tag: "shared"}, instructions)
				mu.Lock()
				defer mu.Unlock()
				if images[image.Name], log = true, log+said; err != nil {
					assert.ErrorContains(t, err, "code 7")
					failures++
				}
			})
		}
		building.Wait()
		return images, log, failures
	}
	images, log, failures := together("RUN echo $((6 * 7))th\nRUN echo $((6 * 8))th >/n; cat /n")
	assert.Equal(t, []int{1, 1, 1, 0}, []int{len(images), strings.Count(log, "42th"), strings.Count(log, "48th"), failures})
	assert.Equal(t, "48th\n", sites[1].shell(builder, jobs.Job{Image: "shared"}, "cat /n").Stdout)
	assert.Equal(t, "image", sites[1].shell(stranger, jobs.Job{Image: "shared"}, "cat /n").ErrorField)

	const failing = "RUN echo $((6 * 9))th; sleep 2; exit 7"
	_, log, failures = together(failing)
	assert.Equal(t, []int{1, 6}, []int{strings.Count(log, "54th"), failures})
	_, log, _ = sites[0].build(builder, service.BuildRequest{}, failing)
	assert.Contains(t, log, "54th", "a later build tries again")
}

func TestHereDocumentsAndModes(t *testing.T) {
	testenv.Heavy(t, "a machine for each step")
	t.Parallel()
	s, _ := embeddedBuilds(t)
	image, _, err := s.build(builder, service.BuildRequest{}, `ARG WORD=expanded
USER agent
WORKDIR /new/place
COPY --chmod=4750 --chown=agent <<-ONE <<'TWO' ./
	"$WORD"
ONE
$WORD
TWO
RUN <<END
echo $WORD >plain
END
RUN <<END
#!/bin/awk -f
BEGIN { print "awk" > "script" }
END
RUN --network=none cat <<A >first && cat <<'B' >second
$WORD
A
$WORD
B
`)
	require.NoError(t, err)
	result := s.shell(builder, jobs.Job{Image: image.Name}, "cat ONE TWO plain script first second; stat -c '%a %u:%g' ONE /new")
	assert.Equal(t, "\"expanded\"\n$WORD\nexpanded\nawk\nexpanded\n$WORD\n4750 1000:1000\n755 1000:1000\n", result.Stdout, result.Stderr)
}

// likeDocker keeps to what Docker's two builders agree on.
const likeDocker = `
FROM $BASE AS tools
WORKDIR /out
RUN mkdir -p tree/empty && echo built >tree/file && ln -s file tree/link && chown -h 5:6 tree/file tree/link && \
  chmod 2755 tree/file && chmod 700 tree/empty && echo one >a.txt && echo two >b.txt && ln -s /out/a.txt alias

FROM $BASE
ARG FLAVOUR=plain
ENV PATH=/r/bin:$PATH GREETING="hello  'you'" FLAVOUR_WAS=$FLAVOUR
WORKDIR /r
COPY . all
COPY src/ merged/
COPY other/ merged/
COPY ["with space", "renamed file"]
COPY run.sh merged
COPY src/*.py *.sh globbed/
COPY --chown=agent:agent src owned
COPY --chown=12 run.sh numbered
COPY linked through-link
ADD packed.tar.gz run.sh unpacked/
COPY packed.tar.gz still-packed
COPY --from=tools /out/tree from-stage
COPY --from=0 /out/*.txt /out/alias texts/
RUN ln -s /r/merged shortcut && rm /data/seed all/run.sh && mkdir -m 777 open
COPY src/a.py shortcut
USER agent
SHELL ["/bin/sh", "-ec"]
RUN echo "$FLAVOUR $GREETING $HOME $PWD $(id -u) $(umask)" >open/said
WORKDIR open
RUN ["sh", "-c", "echo $0 >exec-form", "{file}"]
EXPOSE 8080
LABEL kind=$FLAVOUR
HEALTHCHECK --interval=7s CMD true
ENTRYPOINT ["/r/numbered"]
CMD one two
`

func likeDockersContext(t *testing.T, base string) string {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, header := range []tar.Header{
		{Name: "top/", Typeflag: tar.TypeDir, Mode: 0o750, Uid: 3, Gid: 4}, {Name: "top/file", Mode: 0o640, Uid: 3},
		{Name: "top/same", Typeflag: tar.TypeLink, Linkname: "top/file", Mode: 0o640, Uid: 3},
		{Name: "top/link", Typeflag: tar.TypeSymlink, Linkname: "/nowhere"},
	} {
		require.NoError(t, archive.WriteHeader(&header))
	}
	require.NoError(t, errors.Join(archive.Close(), zipper.Close()))
	folder := testenv.BuildContext(t, "ARG BASE="+base+likeDocker,
		"with space", "spaced", "run.sh", "#!/bin/sh", "packed.tar.gz", packed.String(), ".dockerignore", "**/*.log\nDockerfile")
	for _, name := range []string{"src/a.py", "src/b.py", "src/deep/c.py", "src/deep/x.log", "other/deep/d", "other/a.py"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(name), 0o640))
	}
	require.NoError(t, errors.Join(
		os.Chmod(filepath.Join(folder, "run.sh"), 0o755), os.Chmod(filepath.Join(folder, "other/deep"), 0o711),
		os.Symlink("a.py", filepath.Join(folder, "src/link")), os.Symlink("src/b.py", filepath.Join(folder, "linked")),
	))
	return folder
}

func TestABuildHasTheFilesAndSettingsThatDockersHas(t *testing.T) {
	testenv.Heavy(t, "a machine for each of 17 steps, and Docker's build of them")
	if exec.Command("docker", "version").Run() != nil {
		t.Skip("needs Docker to compare with")
	}
	t.Parallel()
	s, _ := embeddedBuilds(t)
	folder := likeDockersContext(t, s.base)
	request := service.BuildRequest{Context: folderOf(t, folder), Options: build.Options{Args: map[string]string{"FLAVOUR": "rich"}}}
	ours, log, err := s.build(builder, request, "")
	require.NoError(t, err, log)
	theirs := testenv.Output(t, "docker", "build", "--quiet", "--network", "none", "--build-arg", "FLAVOUR=rich", folder)

	const list = `find /r /data /tmp /home /root /task | sort | while read -r name; do
  stat -c '%N %F %a %u:%g' "$name"; [ -L "$name" ] || [ -d "$name" ] || echo $(stat -c %h "$name") $(cksum <"$name")
done; cat /r/open/said; echo "$PWD $GREETING $FLAVOUR $FLAVOUR_WAS $PATH"`
	result := s.shell(builder, jobs.Job{Image: ours.Name, User: "0"}, list)
	assert.Equal(t, testenv.Output(t, "docker", "run", "--rm", "--network", "none", "--user", "0", "--entrypoint", "sh", theirs, "-c", list),
		strings.TrimSpace(result.Stdout), result.Stderr)

	var config imageinfo.Config
	require.NoError(t, json.Unmarshal([]byte(testenv.Output(t, "docker", "inspect", "--format", "{{json .Config}}", theirs)), &config))
	config.OnBuild = nil // it may be an empty list
	described, err := s.DescribeImage(t.Context(), builder, "", ours.Name)
	require.NoError(t, err)
	assert.Equal(t, config, described.Config)
}
