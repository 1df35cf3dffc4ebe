apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-large
  namespace: hetcdc
  labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker}
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker, hetcdc/pool: large}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker, hetcdc/pool: large}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9070"}
    spec: {}
