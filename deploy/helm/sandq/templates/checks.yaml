{{- /* Values that make no sense together. The schema checks each by itself. */ -}}
{{- with .Values }}
{{- if and .redis.bundled .redis.url }}{{ fail "redis.url is for an external Redis: set redis.bundled to false" }}{{ end }}
{{- if not (or .redis.bundled .redis.url .existingSecret) }}{{ fail "without the bundled Redis, set redis.url or existingSecret" }}{{ end }}
{{- if and .existingSecret (or .redis.url .redis.password .serve.token .serve.tokens) }}
{{- fail "existingSecret replaces redis.url, redis.password, serve.token and serve.tokens: leave those empty" }}
{{- end }}
{{- if and .serve.tokens .serve.tokensSecret }}{{ fail "set serve.tokens or serve.tokensSecret, not both" }}{{ end }}
{{- if and (eq .engine "oci") (ne .docker.mode "sidecar") }}{{ fail "engine oci uses no Docker: leave docker.mode out" }}{{ end }}
{{- if not (or (regexMatch "^[1-9]" (toString .worker.rollout.maxSurge)) (regexMatch "^[1-9]" (toString .worker.rollout.maxUnavailable))) }}
{{- fail "worker.rollout needs maxSurge or maxUnavailable above 0" }}
{{- end }}
{{- if ne (eq .docker.mode "remote") (ne .docker.remote.host "") }}{{ fail "docker.mode remote and docker.remote.host go together" }}{{ end }}
{{- if and (eq .autoscaling.mode "keda") (not .autoscaling.prometheusURL) }}{{ fail "autoscaling.mode keda needs autoscaling.prometheusURL" }}{{ end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}{{ fail "autoscaling.minReplicas is above maxReplicas" }}{{ end }}
{{- if and .networkPolicy.restrictWorkerEgress (not .networkPolicy.enabled) }}{{ fail "networkPolicy.restrictWorkerEgress needs networkPolicy.enabled" }}{{ end }}
{{- end }}

{{- /* Kubernetes would accept the Deployment, and then never make a pod of it. */}}
{{- if ne (include "sandq.mode" .) "remote" }}
{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" .Release.Namespace) }}
{{- if ne $level "privileged" }}
{{- fail (printf "namespace %s enforces the Pod Security level %s, which admits no worker: label it pod-security.kubernetes.io/enforce=privileged, or use docker.mode remote" .Release.Namespace $level) }}
{{- end }}
{{- end }}
