# Redis, workers and the HTTP server on one machine; see docs/operate/deployment.md.
#
#   printf 'SANDQ_REDIS_PASSWORD=%s\nSANDQ_TOKEN=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) > .env
#   docker compose up --detach --scale worker=2

x-environment: &environment
  SANDQ_REDIS: "redis://:${SANDQ_REDIS_PASSWORD:?set it in .env, to letters and digits}@redis:6379"
  SANDQ_INSTANCE: ${SANDQ_INSTANCE:-default}
  SANDQ_LOG_FORMAT: ${SANDQ_LOG_FORMAT:-text}
  SANDQ_WAIT_SECONDS: "60"
  SANDQ_DRAIN_SECONDS: "30"

x-sandq: &sandq
  image: ${SANDQ_APP_IMAGE:-sandq:local}
  build:
    context: .
    args:
      GO_IMAGE: ${SANDQ_GO_IMAGE:-golang:1.26}
      BASE_IMAGE: ${SANDQ_BASE_IMAGE:-debian:trixie-slim}
  restart: unless-stopped
  # The drain, and 30 seconds more to hand on jobs and remove containers.
  stop_grace_period: 60s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # This also makes Redis the last to stop.
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    # The image has no HTTP client. Both commands answer on 8080.
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/8080 && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && head -n 1 <&3 | grep -q ' 200 '"]
    interval: 5s
    start_period: 10m

services:
  redis:
    image: ${SANDQ_REDIS_IMAGE:-redis:7}
    command:
      - redis-server
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --maxmemory
      - ${SANDQ_REDIS_MEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${SANDQ_REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${SANDQ_REDIS_PASSWORD}
    ports: ["127.0.0.1:${SANDQ_REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 5m

  # It publishes no port and has no fixed name, so that --scale works.
  worker:
    <<: *sandq
    command: [worker]
    # With the 300 seconds for moving sessions to the workers of another host.
    stop_grace_period: 360s
    # Whoever can use the socket is root on the engine's host already, and the
    # socket's group differs from one host to the next.
    user: "0:0"
    # CHOWN gives each tenant's part of a workspace to the jobs' user.
    cap_add: [CHOWN, DAC_OVERRIDE]
    environment:
      <<: *environment
      SANDQ_METRICS_LISTEN: ":8080"
      XDG_STATE_HOME: /tmp/state # a volume, which the workers share
      SANDQ_IMAGE: ${SANDQ_IMAGE:-}
      # For each worker. They share one engine, so size them together.
      SANDQ_CONCURRENCY: ${SANDQ_CONCURRENCY:-2}
      SANDQ_MEMORY_ALLOWANCE: ${SANDQ_MEMORY_ALLOWANCE:-4GiB}
    volumes:
      - ${SANDQ_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${SANDQ_CONFIG_DIR:-./deploy/compose}:/etc/sandq:ro
      - worker-tmp:/tmp

  serve:
    <<: *sandq
    # A name of its own: Compose v2 can fail when two services build the same one.
    image: ${SANDQ_APP_IMAGE:-sandq-serve:local}
    command: [enqueue, serve]
    environment:
      <<: *environment
      SANDQ_LISTEN: ":8080"
      SANDQ_TOKEN: "${SANDQ_TOKEN:?set it in .env, to a long random text}"
    ports: ["${SANDQ_PUBLISH:-127.0.0.1:8080}:8080"]
    # Not a tmpfs: large requests wait here so that they take no memory.
    volumes: ["serve-tmp:/tmp"]

volumes:
  redis:
  serve-tmp:
  worker-tmp:
