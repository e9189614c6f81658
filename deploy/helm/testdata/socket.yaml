# The node's engine, an external Redis, and no server.
docker: {mode: socket}
redis: {bundled: false, url: "redis://:secret@redis.example.com:6379/2"}
serve: {enabled: false}
worker: {maxUnavailable: null}
autoscaling: {mode: hpa, targetPercent: 50}
networkPolicy: {metricsFrom: []}
