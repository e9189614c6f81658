package queue_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/queue"
)

func dial(ctx context.Context) *queue.Client {
	client, err := queue.Dial(ctx, queue.Config{URL: os.Getenv("SANDQ_REDIS"), Instance: os.Getenv("SANDQ_INSTANCE")})
	if err != nil {
		log.Panic(err)
	}
	return client
}

func Example() {
	ctx := context.Background()
	client, err := queue.Dial(ctx, queue.Config{URL: os.Getenv("SANDQ_REDIS"), Instance: os.Getenv("SANDQ_INSTANCE")})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	result, err := client.Run(ctx, jobs.Job{Code: "print(int(input()) * 2)", Stdin: "21"})
	if err != nil {
		log.Panic(err) // the job was not accepted; a program that fails is a result
	}
	fmt.Print(result.Status, " ", result.Stdout)
	// Output: succeeded 42
}

// Jobs of one batch share warm containers, which are scrubbed between them.
func ExampleClient_SubmitAll() {
	ctx := context.Background()
	client := dial(ctx)
	defer client.Close()

	var list []jobs.Job
	for _, code := range []string{"assert 1 + 1 == 2", "assert 1 + 1 == 3", "while True: pass"} {
		list = append(list, jobs.Job{Code: code, Scope: jobs.ScopeBatch, Batch: "candidates", RunTimeoutSeconds: 0.2})
	}
	tickets, err := client.SubmitAll(ctx, list)
	if err != nil {
		log.Panic(err)
	}
	for _, ticket := range tickets {
		result, err := ticket.Wait(ctx)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(result.Status)
	}
	// Output:
	// succeeded
	// failed
	// timed_out
}

// A session's jobs run in order, in one container.
func ExampleClient_CloseSession() {
	ctx := context.Background()
	client := dial(ctx)
	defer client.Close()

	identity := jobs.Identity{Agent: "helpdesk", User: "42", Session: "monday"}
	for _, code := range []string{"echo remembered > note; echo written", "cat note"} {
		result, err := client.Run(ctx, jobs.Job{Language: "sh", Code: code, Scope: jobs.ScopeSession, Identity: identity})
		if err != nil {
			log.Panic(err)
		}
		fmt.Print(result.Sandbox.Reused, " ", result.Stdout)
	}
	fmt.Println(client.CloseSession(ctx, "", identity))
	// Output:
	// false written
	// true remembered
	// <nil>
}

func ExampleOnOutput() {
	ctx := context.Background()
	client := dial(ctx)
	defer client.Close()

	working := make(chan struct{}, 1)
	ticket, err := client.Submit(ctx, jobs.Job{Language: "sh", Code: "echo working; sleep 200"}, queue.OnOutput(func(chunk jobs.Chunk) {
		fmt.Printf("%s: %s", chunk.Stream, chunk.Data)
		working <- struct{}{}
	}))
	if err != nil {
		log.Panic(err)
	}
	<-working
	if err := ticket.Cancel(ctx); err != nil {
		log.Panic(err)
	}
	result, _ := ticket.Wait(ctx)
	fmt.Println(result.Status)
	// Output:
	// stdout: working
	// cancelled
}
