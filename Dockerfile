# One image with sandq, enqueue and worker. It runs `worker` unless it is given another.
# scripts/release-image.sh makes the same image with no registry, and reads its settings from this file.
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=debian:trixie-slim

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -o /out/ \
    -ldflags "-s -w -X github.com/sandq/sandq/internal/cli.version=${VERSION}" ./cmd/...

FROM ${BASE_IMAGE}
# For the oci engine. A base image with no apt-get must bring them, or else serves only Docker.
ARG PACKAGES="mount runc slirp4netns"
RUN if [ -n "${PACKAGES}" ] && command -v apt-get; then \
      apt-get update && apt-get install --yes --no-install-recommends ${PACKAGES} && rm -r /var/lib/apt/lists/*; \
    fi
# For registries, and a Redis behind TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/local/bin/
# A sandq.yaml in this folder is read without being named.
WORKDIR /etc/sandq
USER 65532:65532
CMD ["worker"]
