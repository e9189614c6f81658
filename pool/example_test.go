package pool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

// A pool runs jobs on the local Docker engine, with no queue.
func ExamplePool_Run() {
	ctx := context.Background()
	sandboxes, err := pool.New(ctx, pool.Config{Concurrency: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sandboxes.Close() }()

	result := sandboxes.Run(ctx, jobs.Job{Code: "print(6 * 7)", RunTimeoutSeconds: 2})
	fmt.Print(result.Status, " ", result.Stdout)
}
