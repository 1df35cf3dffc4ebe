# Workers keep their replicas on volumes, so datasets outlive scaling to zero. List it after pools.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=worker}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: worker}
      spec:
        strategy: null
        template:
          spec:
            terminationGracePeriodSeconds: 30
            containers:
              - name: worker
                env:
                  - {name: HETCDC_EPHEMERAL, value: "false"}
                  - {name: HETCDC_CAPACITY, value: 25GiB} # half of the claim
                resources:
                  requests: {ephemeral-storage: 1Gi}
                  limits: {ephemeral-storage: 1Gi}
            volumes:
              - {name: data, $patch: delete}
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=worker}
    patch: |
      - {op: replace, path: /kind, value: StatefulSet}
      - {op: add, path: /spec/serviceName, value: worker}
      - {op: add, path: /spec/podManagementPolicy, value: Parallel}
      - op: add
        path: /spec/volumeClaimTemplates
        value:
          - metadata: {name: data}
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 50Gi}
  # These workers do come back, so repair can wait.
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: coordinator, namespace: hetcdc}
      spec:
        template:
          spec:
            containers:
              - name: coordinator
                env:
                  - {name: HETCDC_REPAIR_DELAY, value: "600"}
