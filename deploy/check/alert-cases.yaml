# For `promtool test rules`: a healthy cluster for an hour, then all that can go wrong.
rule_files: [../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: hetcdc_live_workers, values: 4x60 0x60 stale}
      - {series: hetcdc_unavailable_bytes, values: 0x60 9x60}
      - {series: hetcdc_under_replicated_bytes, values: 0x40 9x15 0x4 9x60}
      - {series: hetcdc_worker_stored_bytes, values: 80x60 95x60}
      - {series: hetcdc_worker_capacity_bytes, values: 100x120}
      - {series: hetcdc_worker_damaged_replicas_total, values: 0x60 1x60}
      - {series: 'hetcdc_jobs_total{state="failed"}', values: 0x40 2x40 5x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 55m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="HetcdcNoWorkers"}', value: 1}
          - {labels: '{alertname="HetcdcDataUnavailable"}', value: 1}
          - {labels: '{alertname="HetcdcUnderReplicated"}', value: 1}
          - {labels: '{alertname="HetcdcStorageNearlyFull"}', value: 1}
          - {labels: '{alertname="HetcdcDamagedReplicas"}', value: 1}
          - {labels: '{alertname="HetcdcJobsFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="HetcdcCoordinatorDown"}', value: 1}
