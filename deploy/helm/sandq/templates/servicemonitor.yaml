{{- if .Values.serviceMonitor.enabled }}
{{- $self := list . "worker" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge (include "sandq.metadata" $self | fromYaml) (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sandq.selector" $self | nindent 6 }}
  endpoints: [{port: metrics, interval: {{ .Values.serviceMonitor.interval }}}]
{{- end }}
