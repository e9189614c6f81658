# Push the release's image, or your build of the Dockerfile, where the cluster can pull it.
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

# docker: see docker.mode.
# oci:    no daemon, and one container that is not privileged; see oci.
engine: docker

worker:
  replicas: 2
  # Slots and memory for the jobs of each worker. Keep oci.resources or docker.sidecar.resources above them.
  concurrency: 4
  memoryAllowance: 6GiB
  # A pod that stops gets the next three times, and 30 seconds more.
  # How long the last ready worker goes on serving while it waits for another.
  successorSeconds: 180
  # How long running jobs and active sessions may then go on.
  drainSeconds: 120
  # How much longer it may take to move leased sessions and snapshots to other pods.
  moveSeconds: 300
  # With maxUnavailable above 0, an upgrade goes on even where there is no room for one more worker.
  rollout: {maxSurge: 25%, maxUnavailable: 1}
  # Where a node keeps its workers' images, saved sessions and journals, for their next pods.
  # If it is empty, they go with each pod.
  hostPath: /var/lib/sandq-pods
  # --image-disk, as a share of oci.storage or docker.sidecar.storage. The rest is for
  # the sandboxes' own images, pulls that are under way, and what machines write.
  imageDiskPercent: 60
  extraArgs: []
  # For a sandbox's credentials and env_allowlist.
  env: []
  envFrom: []
  # Mounted in the sidecar too, since Docker looks up a workspace's path on its own side.
  volumes: []
  volumeMounts: []
  resources:  # beside a Docker engine
    requests: {cpu: 250m, memory: 256Mi}
  maxUnavailable: 1  # the disruption budget; null for none
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

oci:
  storage: 30Gi  # of the node's disk, for each worker
  # For the worker and its jobs together.
  resources:
    requests: {cpu: "4", memory: 7Gi}
  # docs/operate/kubernetes.md says what each is for. Add any that a sandbox names in cap_add.
  capabilities:
    [SYS_ADMIN, NET_ADMIN, SYS_PTRACE, SYS_CHROOT, MKNOD, SETUID, SETGID, SETPCAP, KILL,
     CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SETFCAP, NET_BIND_SERVICE, NET_RAW, WAKE_ALARM]

docker:
  # sidecar: a privileged engine in each worker's pod.
  # socket:  the node's engine.
  # remote:  an engine elsewhere.
  mode: sidecar
  # A kubernetes.io/dockerconfigjson Secret, for pulling sandboxes' images. Engine oci uses it too.
  registrySecret: ""
  sidecar:
    image: docker:29-dind
    extraArgs: []  # for dockerd, such as --mtu=1450
    storage: 30Gi  # of the node's disk, for each worker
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
  storage: 16Gi  # it can grow, if its class allows that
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
  # Tenants' tokens: a list as in a tokens file, or a Secret with the key tokens.yaml. A change needs no restart.
  tokens: []
  tokensSecret: ""
  # Writes the audit log to each server's standard output. Its other log is on standard error.
  auditLog: false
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

# A small pod that tells Kubernetes which worker is the emptiest, so that a scale-down removes that one.
# It may patch the namespace's pods, and is placed as the servers are.
ranker:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# Scales workers on sandq_fleet_demand_slots: busy slots, sessions, waiting jobs, and what batches have yet to admit.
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
  redisFrom: []  # besides this release's own pods
  # Limits workers, and so the sandboxes in their pods, to DNS, the bundled Redis,
  # public IPv4 addresses and the rules in workerEgress.
  restrictWorkerEgress: false
  workerEgress: []
