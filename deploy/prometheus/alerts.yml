# Each rule groups by namespace and job, so one Prometheus can watch several fleets.
# Every worker reports the sandq_queue_* and sandq_fleet_* series: take their max, never their sum.
groups:
  - name: sandq
    rules:
      - alert: SandqMetricsAbsent
        expr: absent(sandq_worker_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus scrapes no sandq worker.

      - alert: SandqNoReadyWorker
        # The look back keeps a fleet in view when all its workers are gone.
        expr: |
          group by (namespace, job) (last_over_time(sandq_worker_ready[6h]))
          unless group by (namespace, job) (sandq_worker_ready == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker takes jobs.

      - alert: SandqWorkerUnready
        expr: sandq_worker_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no jobs; its /readyz says why."

      - alert: SandqRedisDown
        expr: max by (namespace, job) (sandq_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker can read from Redis.

      - alert: SandqJobErrors
        expr: |
          sum by (namespace, job, sandbox) (rate(sandq_jobs_total{status="error"}[10m]))
          / sum by (namespace, job, sandbox) (rate(sandq_jobs_total[10m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the jobs in {{ $labels.sandbox }} fail because of Docker or an image."

      - alert: SandqJobsLost
        expr: |
          sum by (namespace, job) (increase(sandq_jobs_total{status="lost"}[10m])) > 0
          or max by (namespace, job) (increase(sandq_fleet_unclaimed_jobs_total{status="lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs were lost with their worker.

      - alert: SandqJobsExpiring
        expr: |
          sum by (namespace, job) (increase(sandq_jobs_total{status="expired"}[5m])) > 0
          or max by (namespace, job) (increase(sandq_fleet_unclaimed_jobs_total{status="expired"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Jobs keep running out of time in the queue.

      - alert: SandqQueueSlow
        expr: max by (namespace, job, sandbox) (sandq_queue_oldest_seconds{sandbox!="(unserved)"}) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs in {{ $labels.sandbox }} wait over two minutes for a slot."

      - alert: SandqUnservedJobs
        expr: max by (namespace, job) (sandq_queue_waiting_jobs{sandbox="(unserved)"}) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait for a sandbox that no worker serves.

      - alert: SandqSessionsEvicted
        expr: sum without (reason) (increase(sandq_sessions_ended_total{reason="evicted"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has evicted sessions of {{ $labels.sandbox }}, whose files are gone."
