# Workers use their nodes' own network, one to a node, since most pod networks carry no multicast.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: app.kubernetes.io/component=worker}
    patch: |
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
      - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: HETCDC_MULTICAST_INTERFACE, value: eth0} # the nodes' interface
  # No stricter profile allows the host's network.
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: hetcdc
        labels:
          pod-security.kubernetes.io/enforce: privileged
          pod-security.kubernetes.io/warn: privileged
  # Workers now call from the nodes' addresses, which no selector matches. TLS still guards these ports.
  - target: {kind: NetworkPolicy, name: hetcdc}
    patch: |
      - {op: add, path: /spec/ingress/-, value: {ports: [{port: 7070, endPort: 7072}]}}
