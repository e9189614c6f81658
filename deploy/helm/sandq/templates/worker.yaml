{{- $self := list . "worker" }}
{{- $worker := .Values.worker }}
{{- $docker := .Values.docker }}
{{- $mode := include "sandq.mode" . }}
{{- $engineTLS := and (eq $mode "remote") $docker.remote.tlsSecret }}
{{- $inPod := has $mode (list "oci" "sidecar") }}
{{- $storage := eq $mode "oci" | ternary .Values.oci.storage $docker.sidecar.storage }}
{{- $script := $inPod | ternary (.Files.Get "files/start-engine.sh") "" }}
{{- $markLeft := dict "preStop" (dict "exec" (dict "command" (list "touch" "/run/engine/folder/left"))) }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $annotations := deepCopy ($worker.podAnnotations | default dict) }}
{{- if and (eq $mode "oci") (not $hasAppArmorField) }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/worker" "unconfined" }}
{{- end }}
{{- $ownDiskLimit := false }}
{{- range $worker.env }}{{ if eq .name "SANDQ_IMAGE_DISK" }}{{ $ownDiskLimit = true }}{{ end }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
data:
  sandq.yaml: |
    {{- dict "sandboxes" (.Values.sandboxes | default dict) | toYaml | nindent 4 }}
  {{- with $script }}
  start-engine.sh: {{ quote . }}
  {{- end }}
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
  strategy: {type: RollingUpdate, rollingUpdate: {{ toJson $worker.rollout }}}
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandq.selector" $self | nindent 8 }}
      annotations: {{ include "sandq.annotations" (list $annotations $script .Values.sandboxes .Values.redis.url .Values.redis.password) }}
    spec:
      {{- include "sandq.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $worker.successorSeconds $worker.drainSeconds $worker.moveSeconds 30 }}
      {{- if eq $mode "sidecar" }}
      initContainers:
        # As an init container that restarts, it is up before the worker and stops after it.
        - name: docker
          restartPolicy: Always
          image: {{ $docker.sidecar.image | quote }}
          command: [sh, /etc/sandq/start-engine.sh, sidecar]
          # With dockerd named, the image adds no TCP port, which a sandbox with a network could reach.
          args: {{ concat (list "dockerd" "--host=unix:///run/engine/docker.sock" "--group=65532") ($docker.sidecar.extraArgs | default list) | toJson }}
          securityContext: {privileged: true}
          lifecycle: {{ toJson $markLeft }}
          startupProbe:
            exec: {command: [docker, "--host=unix:///run/engine/docker.sock", version]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          resources: {{ toJson $docker.sidecar.resources }}
          volumeMounts:
            - {name: engine, mountPath: /run/engine}
            - {name: config, mountPath: /etc/sandq, readOnly: true}
            - {name: folders, mountPath: /var/lib/sandq-folders}
            {{- range $worker.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      {{- end }}
      containers:
        - name: worker
          {{- include "sandq.container" . | nindent 10 }}
          {{- if eq $mode "oci" }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: {{ toJson .Values.oci.capabilities }}}
            {{- /* The default profiles forbid pivot_root and mounts. Each sandbox gets a seccomp profile of its own. */}}
            seccompProfile: {type: Unconfined}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
          lifecycle: {{ toJson $markLeft }}
          command: [sh, /etc/sandq/start-engine.sh, oci, worker]
          {{- else }}
          {{- /* The group of a node's socket is unknown, and its users are root there anyway. */}}
          {{- include "sandq.lockdown" (eq $mode "socket" | ternary 0 65532) | nindent 10 }}
          command: [worker]
          {{- end }}
          args:
            {{- include "sandq.args" . | nindent 12 }}
            - --config=/etc/sandq/sandq.yaml
            - --metrics-listen=:8080
            - --concurrency={{ int $worker.concurrency }}
            - --memory-allowance={{ $worker.memoryAllowance }}
            - --successor-seconds={{ int $worker.successorSeconds }}
            - --drain-seconds={{ int $worker.drainSeconds }}
            - --move-seconds={{ int $worker.moveSeconds }}
            {{- if $inPod }}
            - --transient-engine
            {{- end }}
            {{- if and $inPod (not $ownDiskLimit) }}
            - --image-disk={{ div (mul (include "sandq.bytes" $storage) $worker.imageDiskPercent) 100 }}
            {{- end }}
            {{- range $worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "sandq.redisEnv" . | nindent 12 }}
            {{- /* The journal of leased sessions belongs with the engine that has them. */}}
            {{- $state := dict "socket" "/var/lib/sandq-folders/state" "remote" "/tmp/state" }}
            - {name: XDG_STATE_HOME, value: {{ get $state $mode | default "/run/engine/folder/state" }}}
            {{- if eq $mode "oci" }}
            - {name: SANDQ_ENGINE, value: oci}
            - {name: SANDQ_ENGINE_DIR, value: /run/engine/oci}
            {{- else }}
            - {name: DOCKER_HOST, value: {{ $docker.remote.host | default "unix:///run/engine/docker.sock" | quote }}}
            {{- end }}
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
          {{- if eq $mode "oci" }}
          {{- /* So that the scheduler puts no more workers on a node than its disk holds. */}}
          resources: {{ merge (deepCopy .Values.oci.resources) (dict "requests" (dict "ephemeral-storage" $storage)) | toJson }}
          {{- else }}
          resources: {{ toJson $worker.resources }}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/sandq, readOnly: true}
            {{- if ne $mode "remote" }}
            - {name: folders, mountPath: /var/lib/sandq-folders}
            {{- end }}
            {{- if $inPod }}
            - {name: engine, mountPath: /run/engine}
            {{- else if eq $mode "socket" }}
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
        {{- if and (ne $mode "remote") $worker.hostPath }}
        - name: folders
          hostPath:
            path: {{ list $worker.hostPath .Release.Namespace .Release.Name $mode | join "/" | clean | quote }}
            type: DirectoryOrCreate
        {{- else if ne $mode "remote" }}
        - {name: folders, emptyDir: {sizeLimit: {{ $storage }}}}
        {{- end }}
        {{- if $inPod }}
        - {name: engine, emptyDir: {}}
        {{- else if eq $mode "socket" }}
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
