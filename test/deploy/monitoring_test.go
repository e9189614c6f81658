package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/queue"
)

func inRepository(path string) string { return filepath.Join(testenv.Root(), path) }

func need(t *testing.T, packages ...string) {
	testenv.Heavy(t, strings.Join(packages, ", "))
	testenv.Output(t, inRepository("scripts/need.sh"), packages...)
}

func alerts(t *testing.T) map[string]string {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(testenv.RepositoryFile(t, "deploy/prometheus/alerts.yml")), &file))
	byName := map[string]string{}
	for _, rule := range file.Groups[0].Rules {
		byName[rule.Alert] = rule.Expr
	}
	require.NotEmpty(t, byName)
	return byName
}

func TestEveryAlertIsTestedAndExplained(t *testing.T) {
	need(t, "prometheus")
	testenv.Output(t, "promtool", "check", "config", inRepository("deploy/prometheus/prometheus.yml"))
	testenv.Output(t, "promtool", "test", "rules", inRepository("deploy/prometheus/alerts_test.yml"))
	for name := range alerts(t) {
		assert.Regexp(t, "alertname: "+name+`\s+exp_alerts`, testenv.RepositoryFile(t, "deploy/prometheus/alerts_test.yml"))
		assert.True(t, strings.Contains(testenv.RepositoryFile(t, "docs/operate/operations.md"), "`"+name+"`"), "docs/operate/operations.md lacks %s", name)
	}
}

// grafanaQueries fills in the variables as Grafana does for "All".
func grafanaQueries(t *testing.T) (queries []string) {
	var board struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(testenv.RepositoryFile(t, "deploy/grafana/sandq.json")), &board))
	variables := strings.NewReplacer("$namespace", ".*", "$job", ".*", "$sandbox", ".*", "$__rate_interval", "5m")
	for _, panel := range board.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`label_values\((\w+), (\w+)\)`).ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func instant(t require.TestingT, prometheus testenv.Client, query string) (values []string) {
	status, text := prometheus.Call(http.MethodGet, "/api/v1/query?query="+url.QueryEscape(query), "")
	require.Equal(t, http.StatusOK, status, "%s: %s", query, text)
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	require.NoError(t, json.Unmarshal([]byte(text), &answer))
	for _, series := range answer.Data.Result {
		values = append(values, fmt.Sprint(series.Value[1]))
	}
	return values
}

func TestEveryQueryFindsDataInAScrapeOfARealWorker(t *testing.T) {
	t.Parallel()
	need(t, "prometheus")
	instance, redis, workerAddr, prometheusAddr := testenv.Instance(t), testenv.StartRedis(t), testenv.FreeAddr(t), testenv.FreeAddr(t)
	testenv.Start(t, nil, testenv.Binary(t, "worker"), "--redis", redis.URL, "--instance", instance,
		"--image", testenv.Image(t, "python"), "--concurrency", "1", "--metrics-listen", workerAddr)
	testenv.Start(t, nil, "prometheus", "--web.listen-address", prometheusAddr, "--storage.tsdb.path", "data", "--config.file", testenv.File(t, "prometheus.yml",
		fmt.Sprintf("scrape_configs: [{job_name: sandq, scrape_interval: 1s, static_configs: [{targets: [%q], labels: {namespace: test}}]}]", workerAddr)))
	worker, prometheus := testenv.Client{URL: "http://" + workerAddr}, testenv.Client{URL: "http://" + prometheusAddr}
	has := func(query, value string) {
		t.Helper()
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, []string{value}, instant(c, prometheus, query), query) })
	}
	has("sandq_worker_ready", "1") // the counters' zeroes are stored, so rates have something to rise from

	client, err := queue.Dial(t.Context(), queue.Config{URL: redis.URL, Instance: instance})
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	for _, code := range []string{"pass", "pass", "1/0"} {
		_, err := client.Run(t.Context(), jobs.Job{Code: code, Scope: jobs.ScopeBatch, Batch: "b"})
		require.NoError(t, err)
	}
	has(`sandq_jobs_total{status="succeeded"}`, "2")
	has(`sandq_jobs_total{status="failed"}`, "1")
	has(`sandq_job_run_seconds_count`, "3")
	has(`sandq_warm_hits_total + sandq_cold_starts_total`, "3")

	for _, query := range grafanaQueries(t) {
		values := instant(t, prometheus, query)
		assert.NotEmpty(t, values, query)
		assert.NotContains(t, values, "NaN", query)
	}
	for name, query := range alerts(t) {
		assert.Empty(t, instant(t, prometheus, query), "%s fires on a healthy worker", name)
		for _, selector := range regexp.MustCompile(`sandq_\w+(\{[^}]*\})?`).FindAllString(query, -1) {
			assert.NotEmpty(t, instant(t, prometheus, selector), "%s reads %s", name, selector)
		}
	}
	scrape := worker.Await(t, "/metrics", http.StatusOK)
	testenv.Output(t, "sh", "-c", `promtool check metrics < "$0"`, testenv.File(t, "scrape", scrape))
	for _, match := range regexp.MustCompile(`# TYPE (sandq_\w+)`).FindAllStringSubmatch(scrape, -1) {
		assert.True(t, strings.Contains(testenv.RepositoryFile(t, "docs/operate/operations.md"), "`"+match[1]+"`"), "docs/operate/operations.md lacks %s", match[1])
	}

	redis.Kill()
	has(alerts(t)["SandqRedisDown"], "0")
	has(alerts(t)["SandqNoReadyWorker"], "1")
	worker.Await(t, "/healthz", http.StatusOK)
	worker.Await(t, "/readyz", http.StatusServiceUnavailable)
	redis.Start()
	worker.Await(t, "/readyz", http.StatusOK)
}
