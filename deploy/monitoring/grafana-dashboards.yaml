apiVersion: 1
providers:
  - name: hetcdc
    type: file
    options: {path: /etc/grafana/dashboards}
