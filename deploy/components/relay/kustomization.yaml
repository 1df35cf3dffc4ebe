# For networks without multicast. Schedule it on a well-connected node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [relay.yaml]
