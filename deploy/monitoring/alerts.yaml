groups:
  - name: hetcdc
    rules:
      - alert: HetcdcCoordinatorDown
        expr: absent(hetcdc_live_workers)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The coordinator does not answer, so no job can run."}
      - alert: HetcdcNoWorkers
        expr: hetcdc_live_workers == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No worker is live. See the workers' logs."}
      - alert: HetcdcDataUnavailable
        expr: hetcdc_unavailable_bytes > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Some data has no live replica. Bring its workers back; `hetcdc ls` names the datasets."}
      - alert: HetcdcUnderReplicated
        expr: hetcdc_under_replicated_bytes > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Lost replicas have not been restored. Add workers or capacity."}
      - alert: HetcdcStorageNearlyFull
        expr: sum(hetcdc_worker_stored_bytes) / sum(hetcdc_worker_capacity_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The workers are over 90% full. Add workers or remove datasets."}
      - alert: HetcdcDamagedReplicas
        expr: increase(hetcdc_worker_damaged_replicas_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "A replica failed its checksum. Check this worker's disk."}
      - alert: HetcdcJobsFailing
        expr: increase(hetcdc_jobs_total{state="failed"}[30m]) > 2.5
        labels: {severity: warning}
        annotations: {summary: "Three or more jobs failed in half an hour. See `hetcdc jobs`."}
