package pool_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

const addDev = `useradd --create-home --password '*' dev; echo 'dev ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dev`

// logInToSSHD takes a terminal, for which sshd writes to the audit log if it thinks that there is one.
const logInToSSHD = `mkdir -p /run/sshd; /usr/sbin/sshd
su dev -c 'ssh-keygen -q -t ed25519 -N "" -f ~/.ssh/id_ed25519; cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
ssh -tt -o LogLevel=error -o StrictHostKeyChecking=no -o ConnectionAttempts=10 127.0.0.1 "echo works"' | tr -d '\r'`

func newServer(t *testing.T, adjust ...adjustment) (p fixture, prints func(user, script string) string) {
	testenv.Heavy(t, "an image with sshd")
	p = newPool(t, "empty", append([]adjustment{machineOf(testenv.Image(t, "server"))}, adjust...)...)
	prints = func(user, script string) string {
		t.Helper()
		job := as(user, inSession("s", sh("set -e\n"+script)))
		job.MergeOutput = true
		return strings.TrimSpace(p.stdout(t, job))
	}
	prints("root", addDev)
	return p, prints
}

func TestWhatWorksUnderDockerRunWorksInAMachine(t *testing.T) {
	t.Parallel()
	p, prints := newServer(t)
	for _, row := range [][3]string{
		{"log in to sshd", "root", logInToSSHD},
		{"ping", "root", `ping -c 1 127.0.0.1 >/dev/null; echo works`},
		{"ping, by its file's capability", "dev", `getcap /bin/ping | grep -q net_raw; ping -c 1 127.0.0.1 >/dev/null; echo works`},
		{"ping, with none", "dev", `cp /bin/ping ~; ~/ping -c 1 127.0.0.1 >/dev/null; echo works`},
		{"mknod", "root", `mkfifo /pipe; grep -q 4294967295 /proc/self/uid_map || { echo works; exit; } # not if rootless
			mknod /zero c 1 5; grep -q ' / fuse' /proc/mounts || head -c 1 /zero >/dev/null; echo works # FUSE opens none`},
		{"chroot", "root", `mkdir /jail
			cp --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') /jail; chroot /jail /bin/sh -c 'echo works'`},
		{"setcap", "root", `cp /bin/cat /opt/cat; setcap cap_dac_override+ep /opt/cat; (umask 077; echo works >/opt/secret)
			su dev -c '! cat /opt/secret 2>/dev/null && /opt/cat /opt/secret'`},
		{"drop capabilities", "root", `setpriv --bounding-set -all echo works`},
		{"sudo", "dev", `test "$(sudo id -u)" = 0; echo works`},
		{"sudo, as root", "root", `sudo -u dev echo works`},
		{"sudo, only where the image allows it", "daemon", `! sudo -n true 2>/dev/null && echo works`},
		{"git config --system", "root", `git config --system --add safe.directory '*'; git config --system a.b works
			grep -q works /etc/gitconfig; su - dev -c 'git config a.b'`},
		{"git commit, in another's repository", "dev", `sudo git init -q --shared=0666 /repo; cd /repo
			git commit -q --allow-empty -m works; git log --format=%s`},
		{"raise the limit on open files", "dev", `ulimit -n 17000; echo works`},
		{"capture packets", "root", `perl -e 'socket(S, 17, 3, 0) and print "works"'`},
	} {
		assert.Equal(t, "works", prints(row[1], row[2]), row[0])
	}

	ticket, cancel := p.started(t, as("dev", inSession("s", sh(`sudo bash -c 'ulimit -x 5; echo; exec setsid sleep 101'`))))
	cancel()
	assert.Equal(t, jobs.Cancelled, ticket.Result().Status)
	assert.Equal(t, "0", prints("root", "set +e; "+sleepers), "what sudo started ends with its job")
	prints("dev", `bash -c 'ulimit -x 5; sleep 102 >/dev/null 2>&1 &'`)
	ticket, cancel = p.started(t, inSession("s", sh(`echo; sleep 103`)))
	cancel()
	assert.Equal(t, jobs.Cancelled, ticket.Result().Status)
	assert.Equal(t, "1", prints("root", sleepers), "and what an earlier job left does not")
}

func TestTheImagesGitSettingsReplaceOurs(t *testing.T) {
	t.Parallel()
	testenv.Heavy(t, "an image with git")
	image := testenv.BuildImage(t, "FROM "+testenv.Image(t, "server")+"\nRUN git config --system user.name image")
	const script = "git config user.name; git config user.email"
	for _, profile := range []adjustment{machineOf(image), func(_ *pool.Config, d *sandbox.Definition) { d.Image = image }} {
		assert.Equal(t, "image\nsandq@sandbox\n", newPool(t, "empty", profile).stdout(t, sh(script)))
	}
}

// tryEachThread prints what it could do to a thread of the supervisor, and what it could not do to another process.
const tryEachThread = `sleep 100 & other=$!
for try in 'prlimit --nofile=99 --pid' 'prlimit --cpu=99 --pid' 'renice -n 19 -p' 'taskset -p 1' 'chrt --idle -p 0' 'ionice -c 3 -p'; do
	$try $other >/dev/null || echo "not at all: $try"
	for thread in $(ls /proc/1/task); do ! $try $thread >/dev/null 2>&1 || echo "$try $thread"; done
done
kill $other
for thread in $(ls /proc/1/task); do
	for file in mem environ fd/0 fd/1 root/etc/passwd; do ! (: </proc/1/task/$thread/$file) 2>/dev/null || echo "opened $file"; done
	for signal in KILL STOP TERM SEGV; do kill -$signal $thread; done
done
renice -n 19 -u 0 >/dev/null 2>&1 || true
cut -d' ' -f19 /proc/1/task/*/stat | sort -u`

func TestRootCannotReachAMachinesSupervisor(t *testing.T) {
	t.Parallel()
	_, prints := newServer(t)
	prints("root", "cat >/try <<'END'\n"+tryEachThread+"\nEND")
	nice := prints("root", `cut -d' ' -f19 /proc/1/stat`)
	assert.Equal(t, nice, prints("root", "sh /try"))
	assert.Equal(t, nice, prints("dev", "sudo sh /try"))
	assert.Equal(t, nice, prints("root", "setpriv --regid 1 --clear-groups sh /try"), "in the supervisor's saved group")

	assert.Equal(t, "refused\nrefused", prints("root", `cp /bin/true /opt/true; setcap cap_wake_alarm+ep /opt/true
		/opt/true 2>/dev/null || echo refused; setpriv --inh-caps +wake_alarm true 2>/dev/null || echo refused`),
		"the capability that the supervisor alone has")
}

// tryCalls prints the error, or 0, of calls that only create or change something of the caller's own.
const tryCalls = `perl -e 'sub said { print $_[0] ? 0 : 0 + $!, " " }
said socket(S, $$_[0], $$_[1], $$_[2]) for [17, 3, 0], [2, 10, 0], [38, 5, 0], [40, 1, 0], [16, 3, 9], [16, 3, 0];
said syscall(425, 1, 0) >= 0;
$on = pack "i", 1; pipe R, W; ioctl $_, 0x5421, $on and print fcntl($_, 3, 0) & 2048, " " for STDOUT, W'`

func TestAMachinesProfileHasTheSupervisorsRules(t *testing.T) {
	t.Parallel()
	_, prints := newServer(t)
	// A packet socket; one by the old way; AF_ALG; AF_VSOCK; audit; routes; io_uring; FIONBIO on stdout and on a pipe.
	assert.Equal(t, "0 1 1 1 22 0 1 0 2048", prints("root", tryCalls))
}

func TestAMachineSendsNoRawFramesOnAnInternalBridge(t *testing.T) {
	t.Parallel()
	if testenv.Engine() != sandbox.EngineDocker {
		t.Skip("only Docker has bridges")
	}
	_, prints := newServer(t, func(_ *pool.Config, d *sandbox.Definition) {
		d.Services = []sandbox.Service{{Name: "peer", Image: d.Image, Command: []string{"sleep", "600"}}}
	})
	assert.Equal(t, "1 1 1 1 22 0 1 0 2048", prints("root", tryCalls))
	prints("dev", "ping -c 1 peer")
}

func TestAMachineThatCannotHaveOurProfileKeepsTheSupervisorsFilter(t *testing.T) {
	t.Parallel()
	if testenv.Engine() != sandbox.EngineDocker {
		t.Skip("only Docker takes options")
	}
	_, prints := newServer(t, func(_ *pool.Config, d *sandbox.Definition) {
		d.Floor, d.DockerOptions = "off", map[string]any{"SecurityOpt": []any{"no-new-privileges"}}
	})
	assert.Equal(t, "1 1 1 1 22 0 1 0 2048", prints("root", tryCalls))
	assert.Contains(t, prints("dev", "! sudo true"), "no new privileges")
	assert.Equal(t, "works", prints("root", logInToSSHD))
	assert.Equal(t, prints("root", `cut -d' ' -f19 /proc/1/stat`), prints("root", tryEachThread))
}

// program386 makes one system call, and exits with the negative of its result.
func program386(t *testing.T, call, first byte) []byte {
	const base, headers = 0x8048000, 52 + 32
	code := []byte{
		0xb8, call, 0, 0, 0, 0xbb, first, 0, 0, 0, 0xcd, 0x80, // mov eax, call; mov ebx, first; int 0x80
		0x89, 0xc3, 0xf7, 0xdb, 0xb8, 1, 0, 0, 0, 0xcd, 0x80, // mov ebx, eax; neg ebx; mov eax, exit; int 0x80
	}
	size := uint32(headers + len(code))
	var file bytes.Buffer
	for _, part := range []any{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_386),
			Version: 1, Entry: base + headers, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: size, Memsz: size, Flags: uint32(elf.PF_R | elf.PF_X)},
		code,
	} {
		require.NoError(t, binary.Write(&file, binary.LittleEndian, part))
	}
	return file.Bytes()
}

func TestAMachineRuns32BitProgramsWithoutSocketcall(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the programs are for x86")
	}
	const getuid, socketcall, socket = 24, 102, 1
	job := sh(`chmod +x plain socket; ./plain; echo $?; ./socket; echo $?`)
	job.FilesBase64 = map[string][]byte{"plain": program386(t, getuid, 0), "socket": program386(t, socketcall, socket)}
	result := newMachines(t).expect(t, jobs.Succeeded, job)
	if strings.Contains(result.Stderr, "syntax error") || strings.Contains(result.Stderr, "not found") {
		t.Skip("this kernel runs no 32-bit programs")
	}
	assert.Equal(t, "0\n38\n", result.Stdout)
}
