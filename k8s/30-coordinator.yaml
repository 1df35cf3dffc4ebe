apiVersion: v1
kind: Service
metadata: {name: coordinator, namespace: hetcdc}
spec:
  selector: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: coordinator, namespace: hetcdc}
spec:
  replicas: 1 # there is one catalog
  serviceName: coordinator
  selector:
    matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: coordinator}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9070"}
    spec:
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
        - name: coordinator
          image: hetcdc:local
          command: [hetcdc-coordinator]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: HETCDC_LISTEN, value: "0.0.0.0:7070"}
            - {name: HETCDC_STATE_DIR, value: /var/lib/hetcdc}
            # A lost pod's replicas never come back, so there is little to wait for.
            - {name: HETCDC_REPAIR_DELAY, value: "60"}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9070}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          # Kubernetes's gRPC probes cannot present a certificate. The metrics come from the same event loop.
          startupProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 6}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 10, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/hetcdc}
            - {name: tmp, mountPath: /tmp}
            - {name: credentials, mountPath: /etc/hetcdc/credentials, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: credentials
          secret:
            secretName: credentials
            defaultMode: 288 # 0440
            items: # not ca.key
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
