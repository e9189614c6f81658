package compose

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const shop = `
version: "3.8"
services:
  main:
    depends_on:
      db: {condition: service_healthy}
      seed: {condition: service_completed_successfully}
    environment: [PASSED, ABSENT, "URL=db:${PORT:-5432}", "PRICE=$$1"]
    volumes: ["./conf/app.ini:/etc/app.ini:ro", "${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"]
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: "${MEMORY}"}}}
  seed:
    build: {context: ./seed, args: {ROWS: "3"}}
    depends_on: [db]
    entrypoint: []
    command: sh -c 'echo "a b"'
  db:
    image: postgres:${VERSION}
    env_file: db.env
    container_name: shop_db
    mem_limit: 1.5gb
    cpus: 0.1
    init: true
    stop_grace_period: 1s
    volumes: ["data:/var/lib/data"]
    healthcheck: {test: pg_isready, interval: 2s, timeout: 5s, retries: 15, start_period: 5s}
  debug: {image: other, profiles: [debug]}
volumes: {data: {}}
`

func TestAHarborTasksFileBecomesMachinesInTheirOrder(t *testing.T) {
	for _, file := range []string{shop, strings.ReplaceAll(shop, "\n", "\r\n"), "\uFEFF" + shop} {
		plan, err := Read(t.Context(), Project{
			File: file, Variables: map[string]string{"PASSED": "on"},
			EnvFiles: map[string]string{".env": "VERSION=16\r\n", "db.env": "NAME=shop${VERSION}\n"},
			Harbor:   &Harbor{Dockerfile: true, CPUs: 2, MemoryMB: 512},
		})
		require.NoError(t, err)
		require.Len(t, plan.Machines, 3)
		db, seed, main := plan.Machines[0], plan.Machines[1], plan.Machines[2]

		assert.Equal(t, Machine{Service: jobs.Service{
			Name: "db", Aliases: []string{"shop_db"}, Image: "postgres:16", Environment: map[string]string{"NAME": "shop16"},
			Budget:    limits.Budget{CPU: 0.1, Memory: 1536 * limits.MiB},
			Readiness: &jobs.Readiness{Command: []string{"/bin/sh", "-c", "pg_isready"}, TimeoutSeconds: 5, WithinSeconds: 35},
		}}, db)
		assert.Equal(t, []Build{{Context: "seed", Dockerfile: "Dockerfile", Args: map[string]string{"ROWS": "3"}}}, seed.Builds)
		assert.Equal(t, []any{true, []string{}, []string{"sh", "-c", `echo "a b"`}},
			[]any{seed.Service.Once, seed.Service.Entrypoint, seed.Service.Command})
		assert.Equal(t, []any{true, []string{"db", "seed"}, limits.Budget{CPU: 2, Memory: 512 * limits.MiB}},
			[]any{main.Service.Main, main.Service.After, main.Service.Budget})
		assert.Equal(t, map[string]string{"PASSED": "on", "URL": "db:5432", "PRICE": "$1"}, main.Service.Environment)
		require.Len(t, main.Builds, 2)
		assert.Equal(t, Build{
			Context: "conf", Inline: "ARG BASE\nFROM ${BASE}\nCOPY [\"app.ini\",\"/etc/app.ini\"]\n", OnTop: true,
		}, main.Builds[1])
	}
}

func TestWithNoFileAHarborTaskIsItsImage(t *testing.T) {
	plan, err := Read(t.Context(), Project{Harbor: &Harbor{Image: "task:1", Dockerfile: true}})
	require.NoError(t, err)
	require.Len(t, plan.Machines, 1)
	assert.Equal(t, "task:1", plan.Machines[0].Service.Image)
	assert.Empty(t, plan.Machines[0].Builds)
}

func TestAFileWithNoWayOutIsOffline(t *testing.T) {
	for file, offline := range map[string]bool{
		`services: {a: {image: i, network_mode: none}}`:                                           true,
		`{services: {default: {image: i}, b: {image: i}}, networks: {default: {internal: true}}}`: true,
		`services: {a: {image: i, x-default: true}, b: {image: i, network_mode: "service:a"}}`:    false,
	} {
		plan, err := Read(t.Context(), Project{File: file})
		require.NoError(t, err, file)
		assert.Equal(t, offline, plan.Offline, file)
	}
}

var refused = map[string]string{
	`default: {image: i, devices: [/dev/fuse], pid: host}`:                            "services.default.devices, services.default.pid",
	`default: {image: i, privileged: true}`:                                           "services.default.privileged",
	`default: {image: i, cap_add: [NET_ADMIN]}`:                                       "NET_ADMIN",
	`default: {image: i, network_mode: host}`:                                         "network_mode",
	`default: {image: i, volumes: ["/var/run/docker.sock:/s"]}`:                       "docker.sock",
	`default: {image: i, volumes: ["~/.ssh:/s"]}`:                                     ".ssh",
	`default: {build: "https://example.com/a.git"}`:                                   "build.context",
	`default: {image: "${A:?give it}"}`:                                               "give it",
	`default: {image: i, mem_limit: lots}`:                                            "lots",
	`default: {image: i, depends_on: [default]}`:                                      "cycle",
	`{a: {image: i}, b: {image: i}}`:                                                  `no service "default"`,
	`{default: {image: i, expose: ["80"]}, b: {image: i, ports: ["1:80"]}}`:           "port 80",
	`{default: {image: i}, b: {image: i, network_mode: none}}`:                        "shares no network",
	`{default: {image: i, volumes: [./d:/d]}, b: {image: i, volumes: ["./d:/d:ro"]}}`: "cannot share files",
	`{default: {image: i, volumes: [./d/:/d]}, b: {image: i, volumes: [./d/in:/d]}}`:  "cannot share files",
}

func withServices(services string) string {
	if !strings.HasPrefix(services, "{") {
		services = "{" + services + "}"
	}
	return "services: " + services
}

func TestWhatASessionCannotHonourIsRefusedByName(t *testing.T) {
	for services, named := range refused {
		_, err := Read(t.Context(), Project{File: withServices(services)})
		assert.ErrorContains(t, err, named, services)
	}
	file := withServices(`web: {image: i, volumes: ["${HOST_VERIFIER_LOGS_PATH}:/logs"]}`)
	_, err := Read(t.Context(), Project{File: file, Harbor: &Harbor{Image: "i"}})
	assert.ErrorContains(t, err, "services.web.volumes: main has the task's logs too")
}

func TestNothingOfThisHostIsRead(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret.env")
	require.NoError(t, os.WriteFile(secret, []byte("services: {default: {image: leaked}}\n"), 0o600))
	for file, named := range map[string]string{
		"include: [" + secret + "]": "include",
		withServices("default: {extends: {file: " + secret + ", service: default}}"): "extends",
		withServices("default: {image: i, env_file: " + secret + "}"):                "env_file",
		withServices("default: {image: i, label_file: " + secret + "}"):              "label_file",
	} {
		_, err := Read(t.Context(), Project{File: file})
		require.ErrorContains(t, err, named)
		assert.NotContains(t, err.Error(), "leaked")
	}
	t.Setenv("OF_THE_SERVER", "leaked")
	plan, err := Read(t.Context(), Project{File: withServices(`a: {image: i, environment: [OF_THE_SERVER, "B=$OF_THE_SERVER"]}`)})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"B": ""}, plan.Machines[0].Service.Environment)
}

func TestASmallProjectCannotStandForAHugeOne(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	for _, p := range []Project{
		{File: withServices("a: {image: i}"), EnvFiles: map[string]string{".env": "A=x\n" + strings.Repeat("A=$A$A\n", 20)}},
		{File: withServices("a: {image: '" + strings.Repeat("$A", 100) + "'}"), Variables: map[string]string{"A": large}},
		{File: withServices("a: {image: i, command: [&x " + large + strings.Repeat(", *x", 100) + "]}")},
	} {
		_, err := Read(t.Context(), p)
		assert.Regexp(t, "may have 64KiB|larger than the limit", err)
	}
}

func FuzzAPlanHasOneMainAndStartsInOrder(f *testing.F) {
	f.Add(shop)
	for services := range refused {
		f.Add(withServices(services))
	}
	f.Fuzz(func(t *testing.T, file string) {
		plan, err := Read(context.Background(), Project{File: file, EnvFiles: map[string]string{"db.env": ""}, Harbor: &Harbor{Image: "i"}})
		if err != nil {
			return
		}
		var started []string
		mains := 0
		for _, machine := range plan.Machines {
			assert.Subset(t, started, machine.Service.After)
			started = append(started, machine.Service.Name)
			if machine.Service.Main {
				mains++
			}
		}
		assert.Equal(t, 1, mains)
	})
}
