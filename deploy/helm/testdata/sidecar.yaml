# Every option that suits the Docker sidecar and the bundled Redis.
image: {repository: registry.example.com/sandq, tag: "1.2"}
imagePullSecrets: [{name: pull}]
sandboxes:
  default:
    budget: {cpu: 0.5, memory_bytes: 536870912}
    max_output_bytes: 2MiB
  agent:
    image: registry.example.com/agent:1
    scope: session
    network_policy: allowlist
    allowed_hosts: ["api.example.com:443"]
    credentials: [{env: API_KEY, host: api.example.com}]
worker:
  concurrency: 3
  drainSeconds: 600
  extraArgs: [--result-ttl-seconds=600]
  envFrom: [{secretRef: {name: credentials}}]
  env: [{name: LANG, value: C.UTF-8}]
  volumes: [{name: work, emptyDir: {}}]
  volumeMounts: [{name: work, mountPath: /srv/workspace}]
  maxUnavailable: 25%
  podAnnotations: {example.com/note: "a: b"}
  nodeSelector: {pool: sandboxes}
  tolerations: [{key: sandboxes, operator: Exists}]
docker:
  registrySecret: registry
  sidecar: {extraArgs: [--mtu=1450]}
redis: {password: "0123456789", storageClass: fast}
serve:
  token: "an-operator's-token:#of-some-length"
  tokens: [{token: a-tenant-token-of-some-length, tenant: acme, sandboxes: [default], max_in_flight: 1000000}]
  service: {type: LoadBalancer, port: 80}
autoscaling: {mode: keda, prometheusURL: "http://prometheus.example.com:9090"}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
networkPolicy:
  restrictWorkerEgress: true
  redisFrom: [{podSelector: {matchLabels: {role: producer}}}]
  workerEgress: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}]}]
