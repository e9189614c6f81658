// Inbox runs sandq jobs with nothing but asynq's own client: one at once, one
// that is scheduled, and one that is no job. Start Redis and a worker, and then:
//
//	SANDQ_REDIS=redis://localhost:6379 go run ./examples/inbox
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/hibiken/asynq"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	redis, err := asynq.ParseRedisURI(cmp.Or(os.Getenv("SANDQ_REDIS"), "redis://localhost:6379"))
	if err != nil {
		return err
	}
	client, inspector := asynq.NewClient(redis), asynq.NewInspector(redis)
	defer func() { _ = errors.Join(client.Close(), inspector.Close()) }()
	inbox := "sandq:" + cmp.Or(os.Getenv("SANDQ_INSTANCE"), "default") + ":inbox"

	for _, job := range []struct {
		json  string
		delay time.Duration
	}{
		{`{"code": "print(6 * 7)"}`, 0},
		{`{"code": "print('two seconds later')"}`, 2 * time.Second},
		{`{"cod": "print(1)"}`, 0},
	} {
		// Without Retention, asynq deletes a task, and so its result, when it ends.
		task, err := client.Enqueue(asynq.NewTask("sandq:job", []byte(job.json)),
			asynq.Queue(inbox), asynq.Retention(time.Hour), asynq.ProcessIn(job.delay))
		for deadline := time.Now().Add(time.Minute); err == nil && task.State != asynq.TaskStateCompleted; {
			if time.Now().After(deadline) {
				return fmt.Errorf("task %s is still %v; is a worker running?", task.ID, task.State)
			}
			time.Sleep(50 * time.Millisecond)
			task, err = inspector.GetTaskInfo(inbox, task.ID)
		}
		if err != nil {
			return err
		}
		var result struct{ Status, Stdout, Error string }
		if err := json.Unmarshal(task.Result, &result); err != nil {
			return err
		}
		fmt.Printf("%s: %q\n", result.Status, result.Stdout+result.Error)
	}
	return nil
}
