# Run with: promtool test rules alerts_test.yml
# Samples are a minute apart. A check with no exp_alerts expects silence.
rule_files: [alerts.yml]

tests:
  - name: a fleet whose workers vanish is noticed, even beside a healthy one
    interval: 1m
    input_series:
      - {series: 'sandq_worker_ready{job="a", instance="w1"}', values: 1x5 stale}
      - {series: 'sandq_worker_ready{job="b", instance="w2"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 8m, alertname: SandqNoReadyWorker}
      - eval_time: 12m
        alertname: SandqNoReadyWorker
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations: {summary: No worker takes jobs.}
      - {eval_time: 20m, alertname: SandqMetricsAbsent}
      - eval_time: 30m
        alertname: SandqMetricsAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus scrapes no sandq worker.}

  - name: one unready worker is a warning, and only after the time that a pull may take
    interval: 1m
    input_series:
      - {series: 'sandq_worker_ready{job="a", instance="w1"}', values: 0x20}
      - {series: 'sandq_worker_ready{job="a", instance="w2"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SandqWorkerUnready}
      - {eval_time: 16m, alertname: SandqNoReadyWorker}
      - eval_time: 16m
        alertname: SandqWorkerUnready
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: w1}
            exp_annotations: {summary: w1 takes no jobs; its /readyz says why.}

  - name: Redis is down only when no worker reaches it
    interval: 1m
    input_series:
      - {series: 'sandq_redis_up{job="a", instance="w1"}', values: 0x10}
      - {series: 'sandq_redis_up{job="a", instance="w2"}', values: 1x4 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: SandqRedisDown}
      - eval_time: 8m
        alertname: SandqRedisDown
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations: {summary: No worker can read from Redis.}

  - name: the system's errors count, and programs' failures do not
    interval: 1m
    input_series:
      - {series: 'sandq_jobs_total{job="a", sandbox="broken", status="error"}', values: 0+5x20}
      - {series: 'sandq_jobs_total{job="a", sandbox="broken", status="succeeded"}', values: 0+95x20}
      - {series: 'sandq_jobs_total{job="a", sandbox="fine", status="error"}', values: 0+1x20}
      - {series: 'sandq_jobs_total{job="a", sandbox="fine", status="failed"}', values: 0+999x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: SandqJobErrors}
      - eval_time: 15m
        alertname: SandqJobErrors
        exp_alerts:
          - exp_labels: {severity: warning, job: a, sandbox: broken}
            exp_annotations: {summary: Over 1% of the jobs in broken fail because of Docker or an image.}

  - name: one lost job is noticed, but a new worker that reports old losses is not one
    interval: 1m
    input_series:
      - {series: 'sandq_fleet_unclaimed_jobs_total{job="a", instance="w1", status="lost"}', values: 7x9 8x20}
      - {series: 'sandq_fleet_unclaimed_jobs_total{job="a", instance="w2", status="lost"}', values: _x3 7x6 8x20}
      - {series: 'sandq_jobs_total{job="b", status="lost"}', values: 0x9 1x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: SandqJobsLost}
      - eval_time: 11m
        alertname: SandqJobsLost
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: Jobs were lost with their worker.}
          - exp_labels: {severity: warning, job: b}
            exp_annotations: {summary: Jobs were lost with their worker.}
      - {eval_time: 25m, alertname: SandqJobsLost}

  - name: steady expiry is noticed, in the queue or on a worker, and one burst is not
    interval: 1m
    input_series:
      - {series: 'sandq_fleet_unclaimed_jobs_total{job="a", status="expired"}', values: 0+1x20}
      - {series: 'sandq_jobs_total{job="b", status="expired"}', values: 0+1x20}
      - {series: 'sandq_jobs_total{job="c", status="expired"}', values: 0 50x20}
    alert_rule_test:
      - eval_time: 12m
        alertname: SandqJobsExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: Jobs keep running out of time in the queue.}
          - exp_labels: {severity: warning, job: b}
            exp_annotations: {summary: Jobs keep running out of time in the queue.}

  - name: a slow queue is one alert, however many workers report it
    interval: 1m
    input_series:
      - {series: 'sandq_queue_oldest_seconds{job="a", instance="w1", sandbox="slow"}', values: 200x20}
      - {series: 'sandq_queue_oldest_seconds{job="a", instance="w2", sandbox="slow"}', values: 200x20}
      - {series: 'sandq_queue_oldest_seconds{job="a", instance="w1", sandbox="fine"}', values: 100x20}
      - {series: 'sandq_queue_oldest_seconds{job="a", instance="w2", sandbox="fine"}', values: 100x20}
      - {series: 'sandq_queue_oldest_seconds{job="a", instance="w1", sandbox="(unserved)"}', values: 200x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: SandqQueueSlow}
      - eval_time: 12m
        alertname: SandqQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: a, sandbox: slow}
            exp_annotations: {summary: Jobs in slow wait over two minutes for a slot.}

  - name: jobs for a sandbox with no worker are noticed
    interval: 1m
    input_series:
      - {series: 'sandq_queue_waiting_jobs{job="a", sandbox="(unserved)"}', values: 0x5 2x10}
      - {series: 'sandq_queue_waiting_jobs{job="a", sandbox="default"}', values: 50x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: SandqUnservedJobs}
      - eval_time: 12m
        alertname: SandqUnservedJobs
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: Jobs wait for a sandbox that no worker serves.}

  - name: one evicted session is worth a warning, and those that were closed are not
    interval: 1m
    input_series:
      - {series: 'sandq_sessions_ended_total{instance="full", sandbox="app", reason="evicted"}', values: 0x5 1x30}
      - {series: 'sandq_sessions_ended_total{instance="calm", sandbox="app", reason="closed"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 8m
        alertname: SandqSessionsEvicted
        exp_alerts:
          - exp_labels: {severity: warning, instance: full, sandbox: app}
            exp_annotations: {summary: "full has evicted sessions of app, whose files are gone."}
      - {eval_time: 30m, alertname: SandqSessionsEvicted}
