package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
)

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func metricOf(sample *service.Sample, budget limits.Budget) metric {
	return metric{
		sample.At.UTC(), sample.At.Unix(), int(math.Ceil(budget.CPU)), math.Round(1e4*sample.CPU/budget.CPU) / 100,
		int64(sample.Memory), int64(budget.Memory), int64(sample.Cache),
		int64(sample.Disk), int64(cmp.Or(budget.Disk, budget.Scratch)),
	}
}

// metrics has none for a sandbox that is not running, since the samples stay with its container.
func (c *client) metrics(w http.ResponseWriter, r *http.Request) error {
	span := map[string]int64{"start": 0, "end": math.MaxInt64}
	for name := range span {
		if given := r.URL.Query().Get(name); given != "" {
			seconds, err := strconv.ParseInt(given, 10, 64)
			if err != nil || seconds < 0 {
				return refuse(http.StatusBadRequest, "%s: must be a Unix time, in whole seconds", name)
			}
			span[name] = seconds
		}
	}
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	var samples []service.Sample
	if session.State == fleet.SessionRunning {
		if samples, err = c.Service.Samples(r.Context(), c.caller(), session.Key); err != nil {
			return err
		}
	}
	found := []metric{}
	for _, sample := range samples {
		if at := sample.At.Unix(); span["start"] <= at && at <= span["end"] {
			found = append(found, metricOf(&sample, session.Lease.Budget))
		}
	}
	return writeJSON(w, http.StatusOK, found)
}
