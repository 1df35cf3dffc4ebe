# Creates the Secret "credentials" unless it exists. The other pods wait for it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: bootstrap, namespace: hetcdc}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bootstrap, namespace: hetcdc}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bootstrap, namespace: hetcdc}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootstrap}
subjects:
  - {kind: ServiceAccount, name: bootstrap, namespace: hetcdc}
---
apiVersion: batch/v1
kind: Job
metadata: {name: bootstrap, namespace: hetcdc}
spec:
  ttlSecondsAfterFinished: 60 # a Job cannot be changed, so one that stayed would block applying a new image
  template:
    metadata:
      labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: bootstrap}
    spec:
      serviceAccountName: bootstrap
      restartPolicy: OnFailure
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bootstrap
          image: hetcdc:local
          command: [python, -m, hetcdc.kubernetes, credentials]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}} # keys pass through it
