{{/* Short enough for the longest suffix, and for the hash that a StatefulSet adds to it. */}}
{{- define "sandq.name" -}}
{{- $name := contains "sandq" .Release.Name | ternary .Release.Name (printf "%s-sandq" .Release.Name) -}}
{{- if gt (len $name) 45 }}{{ $name = printf "%s-%s" (trunc 36 $name) (sha256sum $name | trunc 8) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "sandq.secret" -}}
{{- .Values.existingSecret | default (include "sandq.name" .) -}}
{{- end }}

{{/* The next three take (list $ component). */}}
{{- define "sandq.selector" -}}
app.kubernetes.io/name: sandq
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sandq.metadata" -}}
{{- $ := first . -}}
name: {{ include "sandq.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "sandq.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "sandq.pod" -}}
{{- $ := first . -}}
{{- $isRanker := eq (last .) "ranker" -}}
{{- $placedAs := $isRanker | ternary ($.Values.serve.enabled | ternary "serve" "worker") (last .) -}}
automountServiceAccountToken: {{ $isRanker }}
# A Service named sandq-something would otherwise set SANDQ_* variables.
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
{{- range $key, $value := pick (get $.Values $placedAs) "nodeSelector" "tolerations" "affinity" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "sandq.selector" . | nindent 8 }}
{{- end }}

{{/* Takes the user's id. */}}
{{- define "sandq.lockdown" -}}
securityContext:
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  runAsNonRoot: {{ ne . 0 }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  {{- /* Root needs these for tenants' workspaces. No other user can use them, or needs to: its jobs run as itself. */}}
  capabilities: {drop: [ALL]{{ if eq . 0 }}, add: [CHOWN, DAC_OVERRIDE]{{ end }}}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "sandq.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the containers of worker and serve share. /healthz does not depend on Redis or the engine. */}}
{{- define "sandq.container" -}}
{{ include "sandq.image" . }}
ports: [{name: http, containerPort: 8080}]
# Longer than --wait-seconds, during which a server does not listen.
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 180}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
{{- end }}

{{- define "sandq.args" -}}
- --instance={{ .Values.instance }}
- --log-level={{ .Values.logLevel }}
- --log-format={{ .Values.logFormat }}
- --wait-seconds=300
{{- end }}

{{/* Takes (list $ variable key). */}}
{{- define "sandq.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ include "sandq.secret" (first .) | quote }}, key: {{ last . }}}
{{- end }}

{{- define "sandq.redisEnv" -}}
{{- if .Values.redis.bundled -}}
{{ include "sandq.fromSecret" (list . "REDIS_PASSWORD" "redis-password") }}
- name: SANDQ_REDIS
  value: redis://:$(REDIS_PASSWORD)@{{ include "sandq.name" . }}-redis:6379
{{- else -}}
{{ include "sandq.fromSecret" (list . "SANDQ_REDIS" "redis-url") }}
{{- end }}
{{- end }}

{{/* Takes (list podAnnotations settings...): pods restart when a setting that they read at start changes. */}}
{{- define "sandq.annotations" -}}
{{- merge (dict "checksum/settings" (toJson (rest .) | sha256sum)) (first .) | toJson -}}
{{- end }}

{{/* Where containers run: oci, sidecar, socket or remote. */}}
{{- define "sandq.mode" -}}
{{- eq .Values.engine "oci" | ternary "oci" .Values.docker.mode -}}
{{- end }}

{{/* Takes a quantity that the schema has checked, such as 1.5Gi. */}}
{{- define "sandq.bytes" -}}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]+$" .)) | int64 -}}
{{- end }}

{{/* The name that the StatefulSet gives its claim. */}}
{{- define "sandq.redisClaim" -}}
data-{{ include "sandq.name" . }}-redis-0
{{- end }}

{{/* Not empty if Redis has a claim that no release owns, which Helm would refuse to change. */}}
{{- define "sandq.redisClaimIsForeign" -}}
{{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "sandq.redisClaim" .) -}}
{{- if not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) }}{{ .spec.resources.requests.storage }}{{ end -}}
{{- end -}}
{{- end }}
