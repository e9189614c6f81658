{{- $scaling := .Values.autoscaling }}
{{- $target := printf "%s-worker" (include "sandq.name" .) }}
{{- /* Workers wanted = demand / this. */}}
{{- $perWorker := divf (mul .Values.worker.concurrency $scaling.targetPercent) 100 | toString | quote }}
{{- /* One at a time, since a worker that goes must move its sessions to the others. */}}
{{- $scaleDown := dict "stabilizationWindowSeconds" $scaling.scaleDownSeconds "policies" (list (dict "type" "Pods" "value" 1 "periodSeconds" 60)) }}
{{- if eq $scaling.mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "sandq.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $target }}}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  behavior: {scaleDown: {{ toJson $scaleDown }}}
  metrics:
    - type: External
      external:
        metric:
          name: sandq_fleet_demand_slots
          selector: {matchLabels: {job: {{ $target }}}}
        target: {type: AverageValue, averageValue: {{ $perWorker }}}
{{- else if eq $scaling.mode "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "sandq.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $target }}}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {scaleDown: {{ toJson $scaleDown }}}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusURL }}
        query: {{ printf "max(sandq_fleet_demand_slots{namespace=%q, job=%q})" .Release.Namespace $target | quote }}
        threshold: {{ $perWorker }}
        # No figure means that Redis is away, not that there is nothing to do.
        ignoreNullValues: "false"
{{- end }}
