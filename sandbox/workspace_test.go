package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func openWithWorkspace(t *testing.T, settings Workspace) *Sandbox {
	def := local(t, "python")
	def.Workspace = &settings
	return open(t, def)
}

func TestTheHostSharesAWorkspaceAndTenantsDoNot(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "in"), []byte("from the host"), 0o644))
	s := openWithWorkspace(t, Workspace{Path: folder})
	assert.False(t, s.Anonymous())

	tenant := start(t, s, Request{Tenant: "../Acme"})
	subfolder := succeed(t, tenant, shell("ls -A; echo private >note; echo $SANDQ_WORKSPACE_FOLDER"))
	assert.Regexp(t, `^\.tenants/acme-\w+$`, subfolder)
	assert.FileExists(t, filepath.Join(folder, subfolder, "note"))

	assert.Equal(t, "/workspace\nfrom the host", succeed(t, start(t, s, Request{}), shell("pwd; ls -A .tenants; cat in; echo >out")))
	created, err := os.Stat(filepath.Join(folder, "out"))
	require.NoError(t, err)
	root, err := os.Stat(folder)
	require.NoError(t, err)
	assert.Equal(t, ownerOf(root), ownerOf(created))
	assert.NotZero(t, ownerOf(created))
}

func TestAFleetsContainerDoesNotSeeTenantsThatComeAfterIt(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.Workspace = &Workspace{Path: t.TempDir()}
	s := openAs(t, def, Host{Instance: testenv.Instance(t), Deployment: "fleet"})

	early := start(t, s, Request{})
	succeed(t, start(t, s, Request{Tenant: "acme"}), shell("echo private >note"))
	assert.Empty(t, succeed(t, early, shell("find . -name note")))
}

func TestEachScopeMayHaveASubfolder(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "new")
	s := openWithWorkspace(t, Workspace{Path: folder, PerScope: true})
	succeed(t, start(t, s, Request{ScopeKey: "abc"}), shell("echo >mine"))
	once := start(t, s, Request{})
	assert.Empty(t, succeed(t, once, shell("ls -A")))
	require.NoError(t, once.Remove())
	left, err := filepath.Glob(folder + "/*")
	require.NoError(t, err)
	assert.Equal(t, []string{folder + "/abc"}, left, "an execution's empty folder goes with it")
	assert.FileExists(t, folder+"/abc/mine")
}

func TestAReadOnlyWorkspaceCannotBeWritten(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	require.NoError(t, os.Chmod(folder, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "in"), []byte("text"), 0o644))
	got := run(t, start(t, openWithWorkspace(t, Workspace{Path: folder, ReadOnly: true}), Request{}), shell("cat in; touch out"))
	assert.Equal(t, "text", got.stdout)
	assert.Contains(t, got.stderr, "Read-only file system")
}

func ownerOf(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }
