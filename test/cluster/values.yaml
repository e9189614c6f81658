# The chart's defaults, but for the node's images and for requests that fit two cores.
image: {tag: test}
engine: oci
sandboxes:
  default: {image: &python "10.244.0.1:5000/python:1", spares: 1, max_scopes: 4}
  machine: {image: *python, profile: machine, spares: 0, max_scopes: 4}
worker:
  concurrency: 2
  resources: {requests: {cpu: 100m}}
  # The registry's certificate.
  env: [{name: SSL_CERT_FILE, value: /etc/registry-ca}]
  volumes: [{name: registry-ca, hostPath: {path: /run/cluster/cert}}]
  volumeMounts: [{name: registry-ca, mountPath: /etc/registry-ca, readOnly: true}]
oci: {storage: 2Gi, resources: {requests: {cpu: 100m, memory: 512Mi}}}
docker:
  sidecar:
    image: localhost/tools:1
    extraArgs: [--insecure-registry=10.244.0.1:5000]
    resources: {requests: {cpu: 100m, memory: 512Mi}}
redis: {image: "localhost/tools:1", storage: 1Gi, storageClass: local, resources: {requests: {cpu: 200m, memory: 256Mi}}}
serve: {resources: {requests: {cpu: 50m, memory: 128Mi}}}
networkPolicy:
  # The tests call from the node, as an ingress controller on its network would.
  serveFrom: [{podSelector: {}}, {ipBlock: {cidr: 10.244.0.1/32}}]
