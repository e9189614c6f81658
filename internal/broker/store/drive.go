package store

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// ErrDismissed ends a [Drive]: its batch has ended, was cancelled, or has another driver.
var ErrDismissed = errors.New("this worker no longer drives the batch")

// Drive is one worker's term as the driver of a detached batch. It holds a fencing token: once the
// term is over, its writes have no effect.
type Drive struct {
	// Ref and ID name the batch.
	Ref        fleet.Ref
	ID, Tenant string
	// TakenOver is true unless this is the batch's first drive.
	TakenOver bool
	// MaxSessions was the tenant's when the batch was stored; zero is no limit.
	MaxSessions int

	store *Store
	token string
}

// Drives makes the worker the driver of detached batches that have none, and lists all that it drives.
func (m *Member) Drives(ctx context.Context) (drives []*Drive, err error) {
	replies, err := m.store.run(ctx, adoptScript, args{"worker": m.id, "take": true}).Slice()
	for _, item := range replies {
		f := replyOf(item)
		drives = append(drives, &Drive{
			store: m.store, Ref: fleet.Ref(f.text("batch")), token: f.text("drive"),
			ID: f.text("id"), Tenant: f.text("tenant"), TakenOver: f.flag("taken_over"),
			MaxSessions: int(f.number("max_sessions")),
		})
	}
	return drives, err
}

// EndDrives releases the worker's batches, for other workers to take over.
func (m *Member) EndDrives(ctx context.Context) error {
	return m.store.run(ctx, adoptScript, args{"worker": m.id, "take": false}).Err()
}

// about adds to a script's arguments those that name the drive.
func (d *Drive) about(named args) args {
	named["batch"], named["drive"] = d.Ref, d.token
	return named
}

// Check returns [ErrDismissed] if the drive is over.
func (d *Drive) Check(ctx context.Context) error {
	f, err := fields(d.store.client.HMGet(ctx, d.store.key("batch", string(d.Ref)), "drive", "cancelled"))
	if err == nil && (f[0] != d.token || f[1] != "") {
		return ErrDismissed
	}
	return err
}

// BatchJob is a job of a detached batch that has no final result.
type BatchJob struct {
	Index int
	Ref   fleet.Ref
	Job   jobs.Job
	// Damage is set if the stored job cannot be decoded. Job then has little but its id.
	Damage error
}

// Take returns the next few jobs after the given index, which is -1 at first. An empty list
// is the end of the batch.
func (d *Drive) Take(ctx context.Context, after int) ([]BatchJob, error) {
	named := d.about(args{"after": after, "max_bytes": chunkBytes})
	replies, err := d.store.start(ctx, d.store.bulk, takeScript, named).Slice()
	if errors.Is(err, redis.Nil) {
		return nil, ErrDismissed
	}
	taken := make([]BatchJob, len(replies))
	for i, item := range replies {
		f := replyOf(item)
		var h head
		if err := decode(f.text("head"), &h); err != nil {
			return nil, err
		}
		taken[i] = BatchJob{Index: *h.Index, Ref: h.Ref}
		taken[i].Job, taken[i].Damage = h.job(f.text("meta"), f.text("body"))
	}
	return taken, err
}

// Submit queues a job from [Drive.Take] and starts its timeout. It is idempotent: the
// receipt is Known if the job is still unfinished, or has already had this try. A job that
// finished an earlier try runs again.
func (d *Drive) Submit(ctx context.Context, watcher string, index, try int) (Receipt, error) {
	named := d.about(args{"index": index, "try": try, "watcher": watcher})
	returned, err := d.store.run(ctx, submitTakenScript, named).Result()
	if err != nil {
		return Receipt{}, err
	}
	return receiptOf(returned)
}

// Settlement is the final result of the job at Index.
type Settlement struct {
	Index  int
	Result *jobs.Result
}

// Settle stores as many of the results as fit in one script, and returns that number. The batch
// ends with its last result.
func (d *Drive) Settle(ctx context.Context, results []Settlement) (stored int, err error) {
	var attached attachments
	var sent []args
	for size := 0; stored < min(len(results), chunk) && size < chunkBytes; stored++ {
		result := results[stored].Result
		text := encode(result)
		sent = append(sent, args{"index": results[stored].Index, "status": result.Status, "result": attached.add(text)})
		size += len(text)
	}
	return stored, dismissal(d.store.run(ctx, settleScript, d.about(args{"results": sent}), attached...))
}

// MarkBroken records in Redis, where a later driver sees it too, that one of the batch's
// sessions has lost its state.
func (d *Drive) MarkBroken(ctx context.Context, session string) error {
	return dismissal(d.store.run(ctx, breakScript, d.about(args{"session": session})))
}

// IsBroken reports whether the session was marked.
func (d *Drive) IsBroken(ctx context.Context, session string) (bool, error) {
	return d.store.client.SIsMember(ctx, d.store.key("batch", string(d.Ref), "broken"), session).Result()
}

func dismissal(reply *redis.Cmd) error {
	driving, err := reply.Bool()
	if err == nil && !driving {
		return ErrDismissed
	}
	return err
}

func receiptOf(returned any) (Receipt, error) {
	f := replyOf(returned)
	return Receipt{Known: f.flag("known"), Left: f.microseconds("left_us")}, f.refusal()
}
