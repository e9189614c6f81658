{{- if .Values.redis.bundled }}
{{- $self := list . "redis" }}
{{- $redis := .Values.redis }}
{{- $claim := dict "accessModes" (list "ReadWriteOnce") "resources" (dict "requests" (dict "storage" $redis.storage)) }}
{{- with $redis.storageClass }}{{ $_ := set $claim "storageClassName" . }}{{ end }}
{{- if not (include "sandq.redisClaimIsForeign" .) }}
{{- /* A claim can grow, while a StatefulSet's template for it cannot change. */}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- set (include "sandq.metadata" $self | fromYaml) "name" (include "sandq.redisClaim" .) | toYaml | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{ toJson $claim }}
---
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-redis" (include "sandq.name" .)) }}
{{- $claim = pick (first .spec.volumeClaimTemplates).spec "accessModes" "resources" "storageClassName" }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "sandq.selector" $self | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "sandq.name" . }}-redis
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandq.selector" $self | nindent 8 }}
      annotations: {{ include "sandq.annotations" (list dict $redis.password) }}
    spec:
      {{- include "sandq.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: 60
      securityContext: {fsGroup: 999}
      containers:
        - name: redis
          image: {{ quote $redis.image }}
          {{- include "sandq.lockdown" 999 | nindent 10 }}
          command: [redis-server]
          args:
            [--port, "6379", --dir, /data, --appendonly, "yes", --requirepass, $(REDISCLI_AUTH),
             --maxmemory, {{ $redis.maxMemory }}, --maxmemory-policy, noeviction]
          env: {{- include "sandq.fromSecret" (list . "REDISCLI_AUTH" "redis-password") | nindent 12 }}
          ports: [{name: redis, containerPort: 6379}]
          # It listens while it loads its data, but answers PONG only afterwards.
          livenessProbe: {tcpSocket: {port: redis}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $redis.resources }}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{ toJson $claim }}
{{- end }}
