#!/usr/bin/env bash
# Prints the path of a pinned Go tool, building it into bin/tools first if need be.
set -euo pipefail

case ${1:-} in
helm) package=helm.sh/helm/v4/cmd/helm version=v4.3.2 ;;
golangci-lint) package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint version=v2.15.0 ;;
goreleaser) package=github.com/goreleaser/goreleaser/v2 version=v2.17.0 ;;
*)
	echo "usage: $0 helm|golangci-lint|goreleaser" >&2
	exit 2
	;;
esac

# The version is part of the path, so a new pin is never answered with an old build.
folder=$(cd "$(dirname "$0")/.." && pwd)/bin/tools/$1-$version
if [ ! -x "$folder/$1" ]; then
	echo "Building $1 $version" >&2
	GOBIN=$folder go install "$package@$version" >&2
fi
echo "$folder/$1"
