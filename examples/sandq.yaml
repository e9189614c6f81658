# Use it with: sandq --config examples/sandq.yaml run --sandbox strict -c 'print(1)'
# The keys are described in docs/reference/configuration.md and docs/reference/sandboxes.md.

# Keys that start with "x-" are ignored, which makes them a place for anchors.
x-python: &python
  image: python:3.13-slim

sandboxes:
  # For a job that names no sandbox. These values are the defaults.
  default:
    <<: *python
    network_policy: none
    scope: execution
    timeout_seconds: 300
    max_output_bytes: 1MiB
    budget: {cpu: 1.0, memory_bytes: 512MiB, pids: 64, scratch_bytes: 64MiB}

  # A new container for every job, even in a batch.
  strict:
    <<: *python
    allowed_scopes: [execution]
    timeout_seconds: 30
    budget: {memory_bytes: 128MiB, pids: 16}

  # Files and variables last for a session, which has a Redis of its own at db:6379.
  notebook:
    <<: *python
    scope: session
    max_scopes: 16
    idle_seconds: 900
    services:
      - name: cache
        image: redis:7
        command: [redis-server]
        aliases: [db]
        ports: [6379]
        readiness: {command: [redis-cli, ping], interval_seconds: 0.2}
