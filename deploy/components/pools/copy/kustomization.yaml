# The pool starts as a copy of k8s/'s workers. It is a component of its own because patches precede replacements.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [worker-large.yaml]
replacements:
  - source: {kind: Deployment, name: worker, fieldPath: spec.template.spec}
    targets:
      - select: {kind: Deployment, name: worker-large}
        fieldPaths: [spec.template.spec]
