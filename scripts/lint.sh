#!/usr/bin/env bash
# Linters on all code, and type checkers on the source.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/need.sh flake8 mypy shellcheck python3-httpx python3-tqdm
golangci_lint=$(scripts/tool.sh golangci-lint)

set -x
go mod tidy -diff
go vet -tags browser,long,chaos,engines,cluster ./...
GOOS=darwin go build ./cmd/...
go run ./internal/supervisor/rebuild -check
"$golangci_lint" run
(cd deploy/helm && go vet ./... && "$golangci_lint" run)
shellcheck scripts/*.sh internal/eval/swebench/apply.sh test/{engines,cluster}/*.sh deploy/helm/sandq/files/*.sh examples/rollouts/run.sh examples/slurm/score.sbatch .ci/run
# Debian's copies, which see the packages installed above.
/usr/bin/flake8
/usr/bin/mypy --strict --python-version 3.8 internal/supervisor/python/{main,cells,compile_library}.py
/usr/bin/mypy --strict internal/eval/harness bench/speed
/usr/bin/mypy --strict internal/judge/calls
/usr/bin/mypy --strict --python-version 3.8 internal/judge/apart/python
/usr/bin/mypy --config-file clients/python/pyproject.toml clients/python/src examples/python examples/rollouts/*.py
