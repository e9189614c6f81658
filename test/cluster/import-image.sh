#!/usr/bin/env bash
# usage, on the node: import-image.sh NAME CONFIG LAYER.tar...
#
# Gives containerd an image, so that pods need no pull. CONFIG is the JSON of the image's "config".
# An image that is named after the node's registry is pushed there too, for workers to pull.
set -euo pipefail
name=$1 config=$2 layers=() digests=()
work=$(mktemp -d -p /var/lib)
trap 'rm -r "$work"' EXIT
for layer in "${@:3}"; do
	digest=$(openssl dgst -sha256 -r "$layer" | cut -c 1-64)
	ln -s "$(realpath "$layer")" "$work/$digest.tar"
	layers+=("$digest.tar") digests+=("sha256:$digest")
done
cd "$work"
jq -n --argjson config "$config" --args '{architecture: "amd64", os: "linux",
	config: ({Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]} + $config),
	rootfs: {type: "layers", diff_ids: $ARGS.positional}}' "${digests[@]}" >config.json
jq -n --arg name "$name" --args '[{Config: "config.json", RepoTags: [$name], Layers: $ARGS.positional}]' \
	"${layers[@]}" >manifest.json
if [[ $name == *:5000/* ]]; then
	tar -ch . | ctr -n registry images import --local --no-unpack - >/dev/null
	ctr -n registry images push --local --tlscacert /run/cluster/cert "$name" >/dev/null
else
	tar -ch . | ctr -n k8s.io images import --local - >/dev/null
fi
