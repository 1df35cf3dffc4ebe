apiVersion: apps/v1
kind: Deployment
metadata: {name: relay, namespace: hetcdc}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: relay}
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
        - name: relay
          image: hetcdc:local
          command: [hetcdc-relay]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HETCDC_LISTEN, value: "0.0.0.0:7072"}
            - {name: HETCDC_ADVERTISE, value: "$(POD_IP):7072"}
          ports:
            - {name: grpc, containerPort: 7072}
            - {name: metrics, containerPort: 9070}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          startupProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 6}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 10, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/hetcdc/credentials, readOnly: true}
      volumes:
        - name: credentials
          secret:
            secretName: credentials
            defaultMode: 288 # 0440
            items: # not ca.key
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
