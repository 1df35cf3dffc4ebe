# A client inside the cluster's network, for jobs on local files. See docs/deployment.md.
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: hetcdc
  labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: client}
spec:
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: client
      image: hetcdc:local
      command: [sleep, infinity]
      envFrom:
        - configMapRef: {name: settings}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: work, mountPath: /work}
        - {name: tmp, mountPath: /tmp}
        - {name: credentials, mountPath: /etc/hetcdc/credentials, readOnly: true}
  volumes:
    - {name: work, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    - name: credentials
      secret:
        secretName: credentials
        defaultMode: 288 # 0440
        items: # not ca.key
          - {key: ca.crt, path: ca.crt}
          - {key: tls.crt, path: tls.crt}
          - {key: tls.key, path: tls.key}
