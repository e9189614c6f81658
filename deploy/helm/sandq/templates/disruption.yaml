{{- range $component := .Values.serve.enabled | ternary (list "worker" "serve") (list "worker") }}
{{- $most := (get $.Values $component).maxUnavailable }}
{{- if not (kindIs "invalid" $most) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sandq.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $most }}
  # A pod that takes no jobs must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandq.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
