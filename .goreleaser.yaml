# scripts/dist.sh runs this, once it has put the wheel, the chart and the image in bin/release.
version: 2
project_name: sandq
dist: bin/goreleaser

snapshot:
  version_template: "{{ .Env.SANDQ_VERSION }}"

builds:
  - main: ./cmd/sandq
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/sandq/sandq/internal/cli.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - files: [LICENSE, README.md, CHANGELOG.md, docs, examples, images]
    wrap_in_directory: true

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Arch }}"
    description: Job queue for untrusted code, run in warm containers
    maintainer: The sandq authors
    license: Apache-2.0
    section: devel
    recommends: ["docker.io | docker-ce | runc | crun", ca-certificates]
    suggests: [redis-server, slirp4netns]
    contents:
      - {src: deploy/deb/sandq-worker.service, dst: /usr/lib/systemd/system/sandq-worker.service}
      - {src: deploy/deb/sandq-worker-oci.service, dst: /usr/lib/systemd/system/sandq-worker-oci.service}
      - {src: deploy/deb/sandq-serve.service, dst: /usr/lib/systemd/system/sandq-serve.service}
      # It holds the token and Redis's password. systemd reads it as root.
      - {src: deploy/deb/sandq.env, dst: /etc/default/sandq, type: config, file_info: {mode: 0600}}
      - {src: deploy/deb/sandq.yaml, dst: /etc/sandq/sandq.yaml, type: config}
      - {src: deploy/deb/completion.bash, dst: /usr/share/bash-completion/completions/sandq}
      - {src: sandq, dst: /usr/bin/sandq-docker, type: symlink}
      - {src: LICENSE, dst: /usr/share/doc/sandq/copyright}
      - {src: CHANGELOG.md, dst: /usr/share/doc/sandq/CHANGELOG.md}

checksum:
  name_template: checksums.txt
  extra_files:
    - glob: bin/release/*

changelog:
  disable: true # the notes are in CHANGELOG.md
