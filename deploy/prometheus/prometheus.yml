# For a Prometheus on docker-compose.yml's network, where the name "worker" has an address for each worker.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sandq
    dns_sd_configs:
      - {names: [worker], type: A, port: 8080, refresh_interval: 15s}
