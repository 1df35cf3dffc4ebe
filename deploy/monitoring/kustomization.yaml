# Prometheus and Grafana for Kubernetes, from the files that compose uses.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [prometheus-workload.yaml, grafana-workload.yaml]
configMapGenerator:
  - name: prometheus
    namespace: hetcdc
    files: [prometheus.yaml=prometheus-kubernetes.yaml, alerts.yaml]
  - name: grafana-settings
    namespace: hetcdc
    envs: [grafana.env]
  - name: grafana-datasource
    namespace: hetcdc
    files: [grafana-datasource.yaml]
  - name: grafana-provider
    namespace: hetcdc
    files: [grafana-dashboards.yaml]
  - name: grafana-dashboards
    namespace: hetcdc
    files: [dashboards/cluster.json, dashboards/shuffle.json]
