# The public evaluation data is not in the repository; see docs/internals/development.md.
DATA ?= $(or $(SANDQ_TEST_DATA),../shared/data)
# Tests wait on containers more than they compute, so packages may overlap a little.
# make lint runs go vet. The compiler is an eighth faster when it collects garbage less often.
GO_TEST = SANDQ_ENGINE=$(TEST_ENGINE) go test -p 2 -vet=off -toolexec 'env GOGC=400' -timeout 30m
# Tests that are about one engine name it. The others run on this one.
TEST_ENGINE = $(or $(SANDQ_ENGINE),$$(scripts/test-engine.sh))
export SANDQ_TEST_BINARIES = $(CURDIR)/bin
# These start first, so that the run does not end with one of them alone.
SLOW_FIRST = ./pool ./test/chaos ./sandbox ./test/e2e
# Not ./..., which also compiles the benchmarks: each package that sees go-redis's client takes seconds.
WITH_TESTS = $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)

.PHONY: help build dist supervisor demo test test-all test-long test-docker test-user test-engines test-slurm test-cluster chaos helm-test fuzz lint bench services

help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

build: ## Build bin/sandq, bin/enqueue and bin/worker
	go build -o bin/ ./cmd/...

dist: ## Build a release into dist/: archives, .deb packages, an image, the wheel, the chart and checksums
	scripts/dist.sh

supervisor: ## Rebuild the embedded supervisor, after a change to it
	go run ./internal/supervisor/rebuild

demo: build ## Run example jobs through Redis and a worker
	scripts/demo.sh

services: build
	@scripts/need.sh redis-server python3
	@scripts/image.sh python >/dev/null

test: services ## Run the tests, on real Redis and engines
	$(GO_TEST) -p 3 -short $(TEST_FLAGS) $(SLOW_FIRST) $(WITH_TESTS)

test-all: services ## Run those, and the ones that are slow to set up or to run
	$(GO_TEST) -tags browser $(TEST_FLAGS) ./...

test-long: services ## Run the tests with the slow ones: whole benchmarks, 200,000 jobs
	$(GO_TEST) -timeout 3h -tags browser,long $(TEST_FLAGS) ./...

test-docker: TEST_ENGINE = docker
test-docker: services ## Run on Docker the tests of containers that make test runs on oci
	$(GO_TEST) -short $(TEST_FLAGS) ./pool ./test/chaos ./sandbox

test-user: TEST_ENGINE = oci
test-user: services ## Run the tests of containers on oci, as an ordinary user with no cgroup
	$(GO_TEST) -short -exec $(CURDIR)/scripts/as-user.sh $(TEST_FLAGS) ./pool ./internal/engine/oci

test-slurm: ## Run examples/slurm on a Slurm of two nodes on loopback; needs root
	scripts/slurm.sh

test-cluster: ## Test the chart on a Kubernetes of one node, which it builds first; needs root
	test/cluster/cluster.sh test $(TEST_FLAGS)

chaos: services ## Run 100,000 jobs, and 10,000 operations on sessions, while everything fails
	$(GO_TEST) -timeout 2h -tags chaos -count 1 -v ./test/chaos $(TEST_FLAGS)

test-engines: ## Run tests on cgroup v2, rootless Docker, Podman and gVisor, in a virtual machine
	scripts/engines.sh full $(SETUPS)

helm-test: services ## Lint, render and validate the Helm chart; builds Helm first
	go test -C deploy/helm -count 1 -timeout 30m ./...

fuzz: ## Run each fuzz target for a few seconds
	scripts/fuzz.sh

lint: ## Run the linters and type checkers
	scripts/lint.sh

bench: build services ## Measure speed and capacity against their baselines
	go run ./bench/speed --image "$$(scripts/image.sh python)" --plain-image "$$(scripts/image.sh plain)" $(addprefix --humaneval=,$(wildcard $(DATA)/HumanEval.jsonl.gz)) $(BENCH_FLAGS)
	go run ./bench/languages --image "$$(scripts/image.sh languages)"
	go run ./bench/sessions --image "$$(scripts/image.sh plain)"
	go run ./bench/engines --image "$$(scripts/image.sh python)" --large-image "$$(scripts/image.sh tools)"
	go run ./bench/speed --engine oci --only throughput --image "$$(scripts/image.sh python)" --plain-image "$$(scripts/image.sh plain)" $(addprefix --humaneval=,$(wildcard $(DATA)/HumanEval.jsonl.gz))
	go run ./bench/languages --engine oci --only cpp --image "$$(scripts/image.sh languages)"
	go run ./bench/sessions --engine oci --image "$$(scripts/image.sh plain)"
	go run ./bench/score --image "$$(scripts/image.sh python)"
	go run ./bench/network --image "$$(scripts/image.sh admin)"
	go run ./bench/capacity
	go run ./bench/files --image "$$(scripts/image.sh plain)"
	go run ./bench/moves --image "$$(scripts/image.sh plain)" --image "$$(scripts/image.sh tools)"
