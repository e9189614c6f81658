#!/usr/bin/env bash
# Builds a release into dist/. On a commit tagged vX.Y.Z that is its version. Elsewhere
# it is a preview of the newest version in CHANGELOG.md, marked with the commit.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n 's/^## \([0-9][0-9.]*\).*/\1/p' CHANGELOG.md | head -n 1)
mode=()
if tag=$(git describe --tags --exact-match --match 'v*' 2>/dev/null); then
	if [ "$tag" != "v$version" ]; then
		echo "The tag is $tag, but the newest version in CHANGELOG.md is $version." >&2
		exit 1
	fi
	export GORELEASER_CURRENT_TAG=$tag
	wheel_version=$version
else
	mode=(--snapshot)
	commit=g$(git rev-parse --short HEAD)
	wheel_version=$version.dev0+$commit version=$version-dev.$commit
fi

scripts/need.sh python3-build python3-setuptools python3-wheel
goreleaser=$(scripts/tool.sh goreleaser)
helm=$(scripts/tool.sh helm)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist bin/release

cp -R clients/python/{src,README.md,pyproject.toml} LICENSE "$work"
sed -i.old "s/^version = .*/version = \"$wheel_version\"/" "$work/pyproject.toml"
/usr/bin/python3 -m build --wheel --no-isolation --outdir bin/release "$work" >"$work/log" 2>&1 || {
	cat "$work/log" >&2
	exit 1
}
"$helm" package deploy/helm/sandq --version "$version" --app-version "$version" --destination bin/release

# Unlike the archives, the image has all three programs.
CGO_ENABLED=0 GOOS=linux go build -trimpath -o "$work/programs/" \
	-ldflags "-s -w -X github.com/sandq/sandq/internal/cli.version=v$version" ./cmd/...
scripts/release-image.sh "$version" "$work/programs" "bin/release/sandq_${version}_image_$(go env GOARCH).tar"

SANDQ_VERSION=$version "$goreleaser" release --clean --skip=publish --parallelism 1 --timeout 2h "${mode[@]}"
mkdir dist
mv bin/release/* bin/goreleaser/{*.tar.gz,*.deb,checksums.txt} dist
(cd dist && sha256sum --check checksums.txt)
