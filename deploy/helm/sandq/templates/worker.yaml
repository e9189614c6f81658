{{- $self := list . "worker" }}
{{- $worker := .Values.worker }}
{{- $docker := .Values.docker }}
{{- $engineTLS := and (eq $docker.mode "remote") $docker.remote.tlsSecret }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
data:
  sandq.yaml: |
    {{- dict "sandboxes" (.Values.sandboxes | default dict) | toYaml | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  # For scraping only, which matters most while a worker is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "sandq.selector" $self | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandq.selector" $self | nindent 8 }}
      annotations: {{ include "sandq.annotations" (list $worker.podAnnotations .Values.sandboxes .Values.redis.url .Values.redis.password) }}
    spec:
      {{- include "sandq.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds $worker.moveSeconds 30 }}
      {{- if eq $docker.mode "sidecar" }}
      initContainers:
        # As an init container that restarts, it is up before the worker and stops after it.
        - name: docker
          restartPolicy: Always
          image: {{ $docker.sidecar.image | quote }}
          # With dockerd named, the image adds no TCP port, which a sandbox with a network could reach.
          args: {{ concat (list "dockerd" "--host=unix:///run/engine/docker.sock" "--group=65532") ($docker.sidecar.extraArgs | default list) | toJson }}
          securityContext: {privileged: true}
          startupProbe:
            exec: {command: [docker, "--host=unix:///run/engine/docker.sock", version]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          resources: {{ toJson $docker.sidecar.resources }}
          volumeMounts:
            - {name: engine, mountPath: /run/engine}
            - {name: images, mountPath: /var/lib/docker}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      {{- end }}
      containers:
        - name: worker
          {{- include "sandq.container" . | nindent 10 }}
          {{- /* The group of a node's socket is unknown, and its users are root there anyway. */}}
          {{- include "sandq.lockdown" (eq $docker.mode "socket" | ternary 0 65532) | nindent 10 }}
          command: [worker]
          args:
            {{- include "sandq.args" . | nindent 12 }}
            - --config=/etc/sandq/sandq.yaml
            - --metrics-listen=:8080
            - --concurrency={{ int $worker.concurrency }}
            - --memory-allowance={{ $worker.memoryAllowance }}
            - --drain-seconds={{ int $worker.drainSeconds }}
            - --move-seconds={{ int $worker.moveSeconds }}
            {{- range $worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "sandq.redisEnv" . | nindent 12 }}
            - {name: XDG_STATE_HOME, value: /tmp/state}
            - {name: DOCKER_HOST, value: {{ $docker.remote.host | default "unix:///run/engine/docker.sock" | quote }}}
            {{- if $engineTLS }}
            - {name: DOCKER_TLS_VERIFY, value: "1"}
            - {name: DOCKER_CERT_PATH, value: /etc/engine-tls}
            {{- end }}
            {{- if $docker.registrySecret }}
            - {name: DOCKER_CONFIG, value: /etc/registry}
            {{- end }}
            {{- range $worker.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $worker.envFrom }}
          resources: {{ toJson $worker.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/sandq, readOnly: true}
            {{- if eq $docker.mode "sidecar" }}
            - {name: engine, mountPath: /run/engine}
            {{- else if eq $docker.mode "socket" }}
            - {name: engine, mountPath: /run/engine/docker.sock}
            {{- else if $engineTLS }}
            - {name: engine, mountPath: /etc/engine-tls, readOnly: true}
            {{- end }}
            {{- if $docker.registrySecret }}
            - {name: registry, mountPath: /etc/registry, readOnly: true}
            {{- end }}
            {{- if .Values.redis.tlsSecret }}
            - {name: redis-tls, mountPath: /etc/redis-tls, readOnly: true}
            {{- end }}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ include "sandq.name" . }}-worker}}
        {{- if eq $docker.mode "sidecar" }}
        - {name: engine, emptyDir: {}}
        - {name: images, emptyDir: {sizeLimit: {{ $docker.sidecar.storage }}}}
        {{- else if eq $docker.mode "socket" }}
        - {name: engine, hostPath: {path: {{ quote $docker.socket.path }}, type: Socket}}
        {{- else if $engineTLS }}
        - {name: engine, secret: {secretName: {{ quote $engineTLS }}}}
        {{- end }}
        {{- with $docker.registrySecret }}
        - {name: registry, secret: {secretName: {{ quote . }}, items: [{key: .dockerconfigjson, path: config.json}]}}
        {{- end }}
        {{- with .Values.redis.tlsSecret }}
        - {name: redis-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $worker.volumes }}
        - {{ toJson . }}
        {{- end }}
