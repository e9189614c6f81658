package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/jobs"
)

const (
	// chunk and chunkBytes bound the work of one script, during which Redis
	// serves nobody else.
	chunk      = 256
	chunkBytes = 1 << 20
	// inlineBytes is the largest job or result that is sent inside a claim or a notice. Anything
	// larger is fetched on its own.
	inlineBytes = 64 << 10
	// keptBodyBytes is the largest job that stays beside its result, for people to read.
	keptBodyBytes = 16 << 10
	// repeats is how often a job without side effects is retried after its worker's death.
	repeats = 2

	markerTTL = 5 * time.Minute
	reportTTL = 30 * time.Second // an attached batch whose producer has gone quiet
	uploadTTL = 10 * time.Minute // a detached batch that is not sealed
	batchTTL  = 72 * time.Hour   // a detached batch that has ended
)

//go:embed lua
var sources embed.FS

var (
	submitScript      = script("submit")
	watchScript       = script("watch")
	cancelScript      = script("cancel")
	shrinkScript      = script("shrink")
	sweepScript       = script("sweep")
	claimScript       = script("claim")
	startScript       = script("start")
	finishScript      = script("finish")
	outputScript      = script("output")
	releaseScript     = script("release")
	passScript        = script("pass")
	joinScript        = script("join")
	beatScript        = script("beat")
	leaveScript       = script("leave")
	scopeClosedScript = script("scope_closed")
	leaseScript       = script("scope_lease")
	extendScript      = script("scope_extend")
	reserveScript     = script("scope_reserve")
	resumedScript     = script("scope_resumed")
	noRoomScript      = script("no_room")
	lossSeenScript    = script("loss_seen")
	deploymentScript  = script("deployment")
	backlogScript     = script("backlog")
	reportScript      = script("batch_report")
	createScript      = script("batch_create")
	appendScript      = script("batch_append")
	cancelBatchScript = script("batch_cancel")
	resultsScript     = script("batch_results")
	deleteBatchScript = script("batch_delete")
	adoptScript       = script("batch_adopt")
	takeScript        = script("batch_take")
	submitTakenScript = script("batch_submit")
	settleScript      = script("batch_settle")
	breakScript       = script("batch_break")
	resendScript      = script("resend")
	unparkScript      = script("unpark")
	probeScript       = script("probe")
	wakeScript        = redis.NewScript(source("lua/wake.lua"))
)

// constants declares, in Lua, the values that the scripts share with Go.
func constants() string {
	defaults, priorities := Limits{}.stored(), jobs.Priorities()
	return fmt.Sprintf(`local FORMAT, NEWEST_FORMAT, CHUNK, INLINE_BYTES, KEPT_BODY_BYTES, REPEATS = %d, %d, %d, %d, %d, %d
local MARKER_TTL, REPORT_TTL, UPLOAD_TTL, BATCH_TTL = %d, %d, %d, %d
local STATS_INTERVAL, STATS_TTL, STEPS_PER_DOUBLING, RECENT_JOBS = %d, %d, %d, %d
local WAKE, CANCEL, RESULT, CHECK, OUTPUT, DRIVE = '%c', '%c', '%c', '%c', '%c', '%c'
local PRIORITIES = {%q, %q, %q}
local DEFAULTS = {timeout = %d, max_jobs = %d, max_bytes = %d, max_stored = %d, result_ttl = %d, stored = 0}
`, Format, newestJobFormat, chunk, inlineBytes, keptBodyBytes, repeats,
		markerTTL.Milliseconds(), reportTTL.Milliseconds(), uploadTTL.Milliseconds(), batchTTL.Milliseconds(),
		StatsInterval.Milliseconds(), (StatsHistory + StatsInterval).Milliseconds(), stepsPerDoubling, recentJobs,
		NoticeWake, NoticeCancel, NoticeResult, NoticeCheck, NoticeOutput, NoticeDrive,
		priorities[0], priorities[1], priorities[2],
		jobs.DefaultPolicy("").TimeoutSeconds.Duration().Milliseconds(),
		defaults["max_jobs"], defaults["max_bytes"], defaults["max_stored"], defaults["result_ttl"])
}

func source(path string) string {
	text, err := sources.ReadFile(path)
	if err != nil {
		panic(err)
	}
	return string(text)
}

var libraryFunction = regexp.MustCompile(`(?m)^local function (\w+)\((?:.* end\n|(?s:.*?)\nend\n)`)

// lazyScript is assembled on first use, to keep the program's start-up fast.
type lazyScript func() *redis.Script

func script(name string) lazyScript {
	return sync.OnceValue(func() *redis.Script { return assemble(name) })
}

// assemble joins the Lua library and the named script. The result returns the script's own reply,
// followed by the [taskOps] for Go to apply.
func assemble(name string) *redis.Script {
	library := constants()
	paths, _ := fs.Glob(sources, "lua/lib/*.lua")
	for _, path := range paths {
		library += source(path)
	}
	text := "local reply = (function()\n" + source("lua/"+name+".lua") + `end)()
take_turns()
return {reply or false, to_enqueue, to_delete, to_check}`
	// Redis redefines a script's functions on every run, so unused library functions are stripped.
	for _, at := range slices.Backward(libraryFunction.FindAllStringSubmatchIndex(library, -1)) {
		if text = library[at[1]:] + text; strings.Contains(text, library[at[2]:at[3]]+"(") {
			text = library[at[0]:at[1]] + text
		}
		library = library[:at[0]]
	}
	return redis.NewScript(library + text)
}

// scriptReply is a script's reply. applied closes once its [taskOps] have been attempted,
// and is nil if it had none.
type scriptReply struct {
	*redis.Cmd
	applied <-chan struct{}
}

// run returns once the script's tasks are in asynq, or have failed to get there.
func (s *Store) run(ctx context.Context, script lazyScript, args ...any) *redis.Cmd {
	return s.start(ctx, script, args...).await(ctx)
}

func (s scriptReply) await(ctx context.Context) *redis.Cmd {
	if s.applied != nil {
		select {
		case <-s.applied:
		case <-ctx.Done():
		}
	}
	return s.Cmd
}

// start runs a script, and applies its [taskOps] in the background.
func (s *Store) start(ctx context.Context, script lazyScript, args ...any) scriptReply {
	size := 0
	for _, arg := range args {
		if data, ok := arg.([]byte); ok {
			size += len(data)
		}
	}
	return s.startOn(ctx, s.sized(size), script, args...)
}

func (s *Store) startOn(ctx context.Context, client redis.Scripter, script lazyScript, args ...any) scriptReply {
	done := scriptReply{Cmd: script().Run(ctx, client, nil, append([]any{s.prefix}, args...)...)}
	parts, err := done.Slice()
	if err != nil {
		return done
	}
	if done.SetVal(parts[0]); parts[0] == nil {
		done.SetErr(redis.Nil)
	}
	left := taskOps{enqueue: tasksOf(parts[1]), delete: tasksOf(parts[2]), check: tasksOf(parts[3])}
	if len(left.enqueue)+len(left.delete)+len(left.check) > 0 {
		done.applied = s.taskWriter.add(left)
	}
	return done
}

// pair reads a script's reply of a word and a number.
func pair(reply any) (string, int64) {
	fields := reply.([]any)
	return fields[0].(string), fields[1].(int64)
}

func arguments[T any](values []T, before ...any) []any {
	for _, value := range values {
		before = append(before, value)
	}
	return before
}
