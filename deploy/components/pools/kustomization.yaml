# A second pool, of larger workers. Add a nodeSelector here to pin it to your larger nodes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [copy]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: worker-large, namespace: hetcdc}
      spec:
        replicas: 2
        template:
          spec:
            terminationGracePeriodSeconds: 1800
            containers:
              - name: worker
                env:
                  - {name: HETCDC_REDUCE_SHARE, value: "2"}
                resources:
                  requests: {cpu: 1, memory: 4Gi, ephemeral-storage: 30Gi}
                  limits: {cpu: 4, memory: 4Gi, ephemeral-storage: 30Gi}
