global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: hetcdc
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_scrape, __meta_kubernetes_pod_container_port_name]
        regex: true;metrics
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
