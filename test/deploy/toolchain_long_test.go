//go:build long

package deploy

import (
	"testing"

	"github.com/sandq/sandq/internal/testenv"
)

// fillGoImage copies this machine's Go, and a module proxy that has what go.mod needs.
func fillGoImage(t *testing.T, root string) {
	testenv.Output(t, "bash", "-euo", "pipefail", "-c", `
		cp -RL "$(go env GOROOT)" "$0" && chmod -R u+w "$0" && mkdir "$0/proxy"
		archives=$(go mod download -C "$1" -json | sed -n 's|.*"Zip": ".*/cache/download/\(.*\)",|\1|p')
		cd "$(go env GOMODCACHE)/cache/download"
		{ echo "$archives"; find . -path '*/@v/*.mod' -o -path '*/@v/*.info'; } | xargs cp --parents -t "$0/proxy"`,
		root, testenv.Root())
}
