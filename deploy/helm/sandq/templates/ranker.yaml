{{- if .Values.ranker.enabled }}
{{- $self := list . "ranker" }}
{{- $name := printf "%s-ranker" (include "sandq.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
rules: [{apiGroups: [""], resources: [pods], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sandq.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandq.selector" $self | nindent 8 }}
      annotations: {{ include "sandq.annotations" (list dict .Values.redis.url .Values.redis.password) }}
    spec:
      {{- include "sandq.pod" $self | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: ranker
          {{- include "sandq.image" . | nindent 10 }}
          {{- include "sandq.lockdown" 65532 | nindent 10 }}
          command: [sandq, workers, rank-pods]
          args:
            {{- include "sandq.args" . | nindent 12 }}
            - --server=https://kubernetes.default.svc
          env: {{- include "sandq.redisEnv" . | nindent 12 }}
          resources: {{ toJson .Values.ranker.resources }}
      {{- with .Values.redis.tlsSecret }}
          volumeMounts: [{name: redis-tls, mountPath: /etc/redis-tls, readOnly: true}]
      volumes: [{name: redis-tls, secret: {secretName: {{ quote . }}}}]
      {{- end }}
{{- end }}
