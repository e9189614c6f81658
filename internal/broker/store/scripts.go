package store

import (
	"embed"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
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
	sweepScript       = script("sweep", "sessions", "upkeep")
	claimScript       = script("claim", "sessions")
	startScript       = script("start")
	finishScript      = script("finish", "usage")
	outputScript      = script("output")
	releaseScript     = script("release")
	passScript        = script("pass", "sessions")
	joinScript        = script("join", "sessions", "upkeep")
	beatScript        = script("beat", "sessions", "upkeep")
	leaveScript       = script("leave", "sessions", "upkeep")
	deploymentScript  = script("deployment", "sessions")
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

	putBackScript       = script("put_back", "sessions")
	generationScript    = script("generation", "sessions")
	sessionKeysScript   = script("session_keys")
	sessionReadScript   = script("session_read", "sessions", "upkeep")
	sessionCloseScript  = script("session_close", "sessions", "upkeep")
	sessionExtendScript = script("session_extend", "sessions", "upkeep")
	sessionReportScript = script("session_report", "sessions", "upkeep")
	sessionTakeScript   = script("session_take", "sessions", "upkeep")
)

// constants declares, in Lua, the values that the scripts share with Go.
func constants() string {
	defaults, priorities := Limits{}.stored(), jobs.Priorities()
	return fmt.Sprintf(`local FORMAT, CHUNK, INLINE_BYTES, KEPT_BODY_BYTES, REPEATS = %d, %d, %d, %d, %d
local MARKER_TTL, REPORT_TTL, UPLOAD_TTL, BATCH_TTL = %d, %d, %d, %d
local STATS_INTERVAL, STATS_TTL, STEPS_PER_DOUBLING, RECENT_JOBS = %d, %d, %d, %d
local WAKE, CANCEL, RESULT, CHECK, OUTPUT, DRIVE = '%c', '%c', '%c', '%c', '%c', '%c'
local DAY, USAGE_DAYS = %d, %d
local PRIORITIES = {%q, %q, %q}
local DEFAULTS = {timeout = %d, max_jobs = %d, max_bytes = %d, max_stored = %d, result_ttl = %d, stored = 0}
`, Format, chunk, inlineBytes, keptBodyBytes, repeats,
		markerTTL.Milliseconds(), reportTTL.Milliseconds(), uploadTTL.Milliseconds(), batchTTL.Milliseconds(),
		StatsInterval.Milliseconds(), (StatsHistory + StatsInterval).Milliseconds(), stepsPerDoubling, recentJobs,
		NoticeWake, NoticeCancel, NoticeResult, NoticeCheck, NoticeOutput, NoticeDrive,
		day.Milliseconds(), fleet.UsageDays,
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

// lazyScript is assembled on first use, to keep the program's start-up fast.
type lazyScript func() *redis.Script

// script gets the files of lua/lib and of any further folders. Redis defines their functions anew on every run,
// so the scripts that each job runs leave out what they can.
func script(name string, folders ...string) lazyScript {
	return sync.OnceValue(func() *redis.Script { return assemble(name, folders) })
}

// assemble joins the Lua library and the named script. The result returns the script's own reply, and the
// [taskOps] for Go to apply.
func assemble(name string, folders []string) *redis.Script {
	text := constants()
	for _, folder := range append([]string{"lib"}, folders...) {
		paths, _ := fs.Glob(sources, "lua/"+folder+"/*.lua")
		for _, path := range paths {
			text += source(path)
		}
	}
	return redis.NewScript(text + "local reply = (function()\n" + source("lua/"+name+".lua") + `end)()
take_turns()
return named({
  reply = reply,
  enqueue = #to_enqueue > 0 and to_enqueue, delete = #to_delete > 0 and to_delete, check = #to_check > 0 and to_check,
})`)
}
