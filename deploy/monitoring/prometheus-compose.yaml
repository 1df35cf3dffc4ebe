global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: hetcdc
    static_configs:
      - targets: ["coordinator:9070"]
    # A service's name resolves to all of its replicas.
    dns_sd_configs:
      - {names: [worker, worker-large], type: A, port: 9070, refresh_interval: 5s}
