package fleetcmd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

// rankPods tells Kubernetes which workers are the cheapest to remove. The chart runs it in a pod of its own, so that
// no pod that runs jobs holds a token for the cluster.
type rankPods struct {
	Server      string         `required:"" placeholder:"URL" help:"The Kubernetes API server."`
	Account     string         `default:"/var/run/secrets/kubernetes.io/serviceaccount" help:"The folder with the service account's token, ca.crt and namespace."`
	WaitSeconds limits.Seconds `env:"SANDQ_WAIT_SECONDS" default:"0" help:"At start, how long to keep trying Redis."`
	Log         cli.LogFlags   `embed:""`
}

const rankingInterval = 5 * time.Second

func (c *rankPods) Run(ctx context.Context, app *cli.App) error {
	if app.Redis == "" {
		return cli.NeedsRedis("ranking pods")
	}
	pods, err := openPods(c.Server, c.Account)
	if err != nil {
		return err
	}
	defer pods.client.CloseIdleConnections()
	logger := app.Logger(c.Log)
	st, err := retryOpen(ctx, time.Now().Add(c.WaitSeconds.Duration()), logger, "cannot start yet",
		func() (*store.Store, error) { return store.Open(ctx, app.StoreOptions(logger)) })
	if err != nil {
		return err
	}
	defer func() { _ = st.Close() }()
	for {
		workers, err := st.Workers(ctx)
		if err == nil {
			err = pods.rank(ctx, workers)
		}
		if err != nil && ctx.Err() == nil {
			logger.Warn("could not rank the workers' pods", "error", err)
		}
		if !fleet.Sleep(ctx, rankingInterval) {
			return nil
		}
	}
}

// deletionCost puts sessions first: a running job only makes a drain longer. It ignores how many slots are busy,
// which changes too often to write down.
func deletionCost(worker *fleet.Worker) int { return 2*worker.Scopes + min(worker.Busy, 1) }

// podAnnotator sets the annotation by which a ReplicaSet chooses the pods to remove.
type podAnnotator struct {
	client         *http.Client
	url, tokenFile string
	// written has the cost that each worker's pod has.
	written map[string]int
}

func openPods(server, account string) (*podAnnotator, error) {
	namespace, err := os.ReadFile(filepath.Join(account, "namespace"))
	if err != nil {
		return nil, fmt.Errorf("the pod has no service account: %w", err)
	}
	authority, err := os.ReadFile(filepath.Join(account, "ca.crt"))
	if err != nil {
		return nil, fmt.Errorf("the pod has no service account: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return &podAnnotator{
		client:    &http.Client{Transport: transport, Timeout: 10 * time.Second},
		url:       server + "/api/v1/namespaces/" + strings.TrimSpace(string(namespace)) + "/pods/",
		tokenFile: filepath.Join(account, "token"),
	}, nil
}

// rank writes the costs that have changed, and returns the last failure.
func (p *podAnnotator) rank(ctx context.Context, workers []fleet.Worker) (failure error) {
	written := map[string]int{}
	for _, worker := range workers {
		cost := deletionCost(&worker)
		if before, known := p.written[worker.ID]; !known || before != cost {
			if err := p.annotate(ctx, worker.Host, cost); err != nil {
				failure = err
				continue
			}
		}
		written[worker.ID] = cost
	}
	p.written = written
	return failure
}

func (p *podAnnotator) annotate(ctx context.Context, pod string, cost int) error {
	token, err := os.ReadFile(p.tokenFile) // the kubelet replaces it from time to time
	if err != nil {
		return err
	}
	patch := fmt.Sprintf(`{"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "%d"}}}`, cost)
	request, err := http.NewRequestWithContext(ctx, http.MethodPatch, p.url+url.PathEscape(pod), strings.NewReader(patch))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/merge-patch+json")
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	response, err := p.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	// A worker of the same instance may run outside this namespace.
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNotFound {
		return fmt.Errorf("pod %q: %s: %.300s", pod, response.Status, answer)
	}
	return nil
}
