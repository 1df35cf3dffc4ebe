# Egress stays open, for S3 and for users' jobs.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: hetcdc, namespace: hetcdc}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector:
            matchLabels: {hetcdc/client: "true"}
      ports:
        - {port: 7070, endPort: 7072}
    - from:
        - namespaceSelector: {}
      ports:
        - port: 9070
