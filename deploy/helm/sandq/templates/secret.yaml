{{- if not .Values.existingSecret }}
{{- $name := include "sandq.name" . }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- set (include "sandq.metadata" (list . "secret") | fromYaml) "name" $name | toYaml | nindent 2 }}
data:
  {{- if .Values.redis.bundled }}
  redis-password: {{ coalesce (b64enc .Values.redis.password) (get $earlier "redis-password") (randAlphaNum 40 | b64enc) | quote }}
  {{- else }}
  redis-url: {{ b64enc .Values.redis.url | quote }}
  {{- end }}
  token: {{ coalesce (b64enc .Values.serve.token) (get $earlier "token") (randAlphaNum 40 | b64enc) | quote }}
  {{- with .Values.serve.tokens }}
  tokens.yaml: {{ dict "tokens" . | toYaml | b64enc | quote }}
  {{- end }}
{{- end }}
