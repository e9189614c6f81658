{{- /* Values that make no sense together. The schema checks each by itself. */ -}}
{{- with .Values }}
{{- if and .redis.bundled .redis.url }}{{ fail "redis.url is for an external Redis: set redis.bundled to false" }}{{ end }}
{{- if not (or .redis.bundled .redis.url .existingSecret) }}{{ fail "without the bundled Redis, set redis.url or existingSecret" }}{{ end }}
{{- if and .existingSecret (or .redis.url .redis.password .serve.token .serve.tokens) }}
{{- fail "existingSecret replaces redis.url, redis.password, serve.token and serve.tokens: leave those empty" }}
{{- end }}
{{- if and .serve.tokens .serve.tokensSecret }}{{ fail "set serve.tokens or serve.tokensSecret, not both" }}{{ end }}
{{- if ne (eq .docker.mode "remote") (ne .docker.remote.host "") }}{{ fail "docker.mode remote and docker.remote.host go together" }}{{ end }}
{{- if and (eq .autoscaling.mode "keda") (not .autoscaling.prometheusURL) }}{{ fail "autoscaling.mode keda needs autoscaling.prometheusURL" }}{{ end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}{{ fail "autoscaling.minReplicas is above maxReplicas" }}{{ end }}
{{- if and .networkPolicy.restrictWorkerEgress (not .networkPolicy.enabled) }}{{ fail "networkPolicy.restrictWorkerEgress needs networkPolicy.enabled" }}{{ end }}
{{- end }}
