{{- define "sandq.peer" -}}
{{- dict "podSelector" (dict "matchLabels" (include "sandq.selector" . | fromYaml)) | toJson -}}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $peers := dict "worker" $policy.metricsFrom }}
{{- if .Values.serve.enabled }}{{ $_ := set $peers "serve" $policy.serveFrom }}{{ end }}
{{- if .Values.redis.bundled }}
{{- $own := list (include "sandq.peer" (list . "worker") | fromJson) (include "sandq.peer" (list . "serve") | fromJson) }}
{{- if .Values.ranker.enabled }}{{ $own = append $own (include "sandq.peer" (list . "ranker") | fromJson) }}{{ end }}
{{- $_ := set $peers "redis" (concat $own ($policy.redisFrom | default list)) }}
{{- end }}
{{- range $component, $from := $peers }}
{{- $restricted := and (eq $component "worker") $policy.restrictWorkerEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sandq.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sandq.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $restricted }}, Egress{{ end }}]
  {{- /* A rule with no peers would admit everybody. */}}
  {{- with $from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: {{ eq $component "redis" | ternary 6379 8080 }}}]
  {{- end }}
  {{- if $restricted }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{{ include "sandq.peer" (list $ "redis") }}]
      ports: [{port: 6379}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
    {{- range $policy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
