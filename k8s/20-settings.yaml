# For every service, and for clients in the namespace.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: hetcdc}
data:
  HETCDC_COORDINATOR: coordinator:7070
  HETCDC_CREDENTIALS: /etc/hetcdc/credentials
  HETCDC_METRICS: 0.0.0.0:9070
  HETCDC_LOG_FORMAT: json
