# No Docker, one worker, and no room for a second.
engine: oci
oci: {storage: 1.5Gi, resources: {limits: {memory: 8Gi}}}
worker: {replicas: 1, rollout: {maxSurge: 0}}
docker: {registrySecret: registry}
serve: {auditLog: true}
