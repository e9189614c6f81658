// Capacity measures how many jobs a second one Redis carries when running a job
// costs nothing. It starts its own redis-server; producers and workers are the
// real ones, in this process.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sandq/sandq/internal/testenv/loopback"
)

type options struct {
	Workers []int         `default:"1,2,4,8,16,32,64" help:"Sizes of fleet to measure."`
	Slots   int           `default:"8" help:"Slots of each worker."`
	Delay   time.Duration `default:"1ms" help:"What the proxy adds to each round trip."`
	Time    time.Duration `default:"4s" help:"Length of each measurement."`
	Bytes   int           `default:"600" help:"Size of each job's code, and of its output."`
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure the jobs a second that one Redis carries, with execution taken out."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o)
	stop()
	command.FatalIfErrorf(err)
}

func run(ctx context.Context, o options) error {
	redis, err := loopback.StartTempRedis()
	if err != nil {
		return err
	}
	defer redis.Remove()
	fmt.Printf("%d CPUs shared by Redis, producer and workers; %d slots a worker; %d-byte jobs and results\n\n", runtime.NumCPU(), o.Slots, o.Bytes)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(table, "added delay\tworkers\tjobs/s\tRedis µs/job\tclients µs/job\tjobs/s on a whole core for Redis\t")
	for _, delay := range []time.Duration{0, o.Delay} {
		for _, workers := range o.Workers {
			m, err := measure(ctx, o, redis.Addr, workers, delay)
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(table, "%v\t%d\t%.0f\t%.0f\t%.0f\t%.0f\t\n", delay, workers, m.jobs/m.seconds, 1e6*m.redisCPU/m.jobs, 1e6*m.ownCPU/m.jobs, m.jobs/m.redisCPU)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Println("\nThe last column is worked out from Redis's CPU time. With a delay, the clients' time includes the proxy's.")
	median, p99, err := latency(ctx, redis.Addr)
	if err == nil {
		fmt.Printf("One job at a time on an idle worker, submission to result: median %v, p99 %v\n", median.Round(time.Microsecond), p99.Round(time.Microsecond))
	}
	return err
}
