# Build the image from the repository's Dockerfile and push it where the cluster can pull it.
image:
  repository: sandq
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
# For the chart's own images. Sandboxes' images use docker.registrySecret.
imagePullSecrets: []

# The prefix of Redis keys. Releases that share a Redis need different ones.
instance: default
logLevel: info
logFormat: json

# A Secret of yours in place of the chart's. Its keys: token, and redis-password
# (letters and digits) for the bundled Redis or redis-url for an external one.
existingSecret: ""

# As in sandq.yaml. With none, there is the built-in default sandbox.
sandboxes: {}

worker:
  replicas: 2
  # Slots and memory for the jobs of each worker. Keep docker.sidecar.resources above them.
  concurrency: 4
  memoryAllowance: 6GiB
  # How long running jobs and active sessions may go on after SIGTERM.
  drainSeconds: 120
  # How much longer it may take to move leased sessions and snapshots to other pods. The pod gets both, and 30 seconds more.
  moveSeconds: 300
  extraArgs: []
  # For a sandbox's credentials and env_allowlist.
  env: []
  envFrom: []
  # Mounted in the sidecar too, since Docker looks up a workspace's path on its own side.
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  maxUnavailable: 1  # the disruption budget; null for none
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

docker:
  # sidecar: a privileged engine in each worker's pod.
  # socket:  the node's engine.
  # remote:  an engine elsewhere.
  mode: sidecar
  # A kubernetes.io/dockerconfigjson Secret, for pulling sandboxes' images.
  registrySecret: ""
  sidecar:
    image: docker:29-dind
    extraArgs: []  # for dockerd, such as --mtu=1450
    storage: 30Gi  # for images
    resources:
      requests: {cpu: "4", memory: 7Gi}
  socket:
    path: /var/run/docker.sock
  remote:
    host: ""  # tcp://engine.example.com:2376
    tlsSecret: ""  # with the keys ca.pem, cert.pem and key.pem

redis:
  # One Redis on a volume. For failover, turn it off and give a Sentinel URL.
  bundled: true
  url: ""
  # Mounted at /etc/redis-tls, for the URL's ca_file, cert_file and key_file.
  tlsSecret: ""
  # The rest is for the bundled one. An empty password is generated, and kept over upgrades.
  password: ""
  image: redis:7
  maxMemory: 4gb
  storage: 16Gi
  storageClass: ""
  resources:
    requests: {cpu: 500m, memory: 5Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

serve:
  enabled: true
  replicas: 2
  # The operator's. An empty one is generated, and kept over upgrades.
  token: ""
  # Tenants' tokens: a list as in a tokens file, or a Secret with the key tokens.yaml.
  tokens: []
  tokensSecret: ""
  drainSeconds: 30
  extraArgs: []
  service: {type: ClusterIP, port: 8080, annotations: {}}
  resources:
    requests: {cpu: 250m, memory: 1Gi}  # about four times --request-memory, under a flood of large jobs
  maxUnavailable: 1
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Scales workers on sandq_fleet_demand_slots: busy slots, waiting jobs, and what batches have yet to admit.
autoscaling:
  # none, keda, or hpa (which needs an adapter that serves the metric).
  mode: none
  minReplicas: 1
  maxReplicas: 10
  targetPercent: 80  # of a worker's slots
  scaleDownSeconds: 300
  prometheusURL: ""  # for keda

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

networkPolicy:
  enabled: true
  # Who may connect, as NetworkPolicy peers. An empty list admits nobody.
  serveFrom: [{podSelector: {}}]
  metricsFrom: [{namespaceSelector: {}}]
  redisFrom: []  # besides this release's workers and servers
  # Limits workers, and so the sandboxes in their sidecars, to DNS, the bundled Redis,
  # public IPv4 addresses and the rules in workerEgress.
  restrictWorkerEgress: false
  workerEgress: []
