{{- if .Values.serve.enabled }}
{{- $self := list . "serve" }}
{{- $serve := .Values.serve }}
{{- $tokens := $serve.tokensSecret | default (and $serve.tokens (include "sandq.secret" .)) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandq.metadata" $self | nindent 2 }}
  annotations: {{ toJson $serve.service.annotations }}
spec:
  type: {{ $serve.service.type }}
  selector: {{- include "sandq.selector" $self | nindent 4 }}
  ports: [{name: http, port: {{ int $serve.service.port }}, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  replicas: {{ int $serve.replicas }}
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandq.selector" $self | nindent 8 }}
      annotations: {{ include "sandq.annotations" (list $serve.podAnnotations $serve.token .Values.redis.url .Values.redis.password) }}
    spec:
      {{- include "sandq.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $serve.drainSeconds 30 }}
      containers:
        - name: serve
          {{- include "sandq.container" . | nindent 10 }}
          {{- include "sandq.lockdown" 65532 | nindent 10 }}
          command: [enqueue, serve]
          args:
            {{- include "sandq.args" . | nindent 12 }}
            - --listen=:8080
            - --drain-seconds={{ int $serve.drainSeconds }}
            {{- if $tokens }}
            - --tokens-file=/etc/tokens/tokens.yaml
            {{- end }}
            {{- if $serve.auditLog }}
            - --audit-log=-
            {{- end }}
            {{- range $serve.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "sandq.redisEnv" . | nindent 12 }}
            {{- include "sandq.fromSecret" (list . "SANDQ_TOKEN" "token") | nindent 12 }}
          # Requests still arrive until every node has heard that the pod is going.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources: {{ toJson $serve.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $tokens }}
            {{- /* The whole folder, since the kubelet does not update a subPath. */}}
            - {name: tokens, mountPath: /etc/tokens, readOnly: true}
            {{- end }}
            {{- if .Values.redis.tlsSecret }}
            - {name: redis-tls, mountPath: /etc/redis-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $tokens }}
        - {name: tokens, secret: {secretName: {{ quote . }}, items: [{key: tokens.yaml, path: tokens.yaml}]}}
        {{- end }}
        {{- with .Values.redis.tlsSecret }}
        - {name: redis-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- end }}
