apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: hetcdc
  labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker}
spec:
  replicas: 4
  # A new worker has joined, and has room, before an old one hands over its replicas.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker, hetcdc/pool: default}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker, hetcdc/pool: default}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9070"}
    spec:
      # 120 s for each GiB of capacity, which is time to hand it over at 75 Mbit/s.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: hetcdc:local
          # Replicas get half of the disk, and spills the rest. The worker takes half of the memory limit by itself.
          command: [sh, -c, 'exec hetcdc-worker --capacity "${HETCDC_CAPACITY:-$((DISK_BYTES / 2))}"']
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: s3, optional: true}
          env:
            - {name: DISK_BYTES, valueFrom: {resourceFieldRef: {resource: limits.ephemeral-storage}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HETCDC_CORES, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            - {name: HETCDC_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HETCDC_ZONE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HETCDC_LISTEN, value: "0.0.0.0:7071"}
            - {name: HETCDC_ADVERTISE, value: "$(POD_IP):7071"}
            - {name: HETCDC_DATA_DIR, value: /var/lib/hetcdc}
            - {name: HETCDC_EPHEMERAL, value: "true"}
          ports:
            - {name: grpc, containerPort: 7071}
            - {name: metrics, containerPort: 9070}
          resources:
            requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 10Gi}
            limits: {cpu: 2, memory: 1Gi, ephemeral-storage: 10Gi}
          # Kubernetes's gRPC probes cannot present a certificate. The metrics come from the same event loop.
          startupProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 20, timeoutSeconds: 15, failureThreshold: 6}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 10, timeoutSeconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/hetcdc}
            - {name: tmp, mountPath: /tmp}
            - {name: credentials, mountPath: /etc/hetcdc/credentials, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: credentials
          secret:
            secretName: credentials
            defaultMode: 288 # 0440
            items: # not ca.key
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: worker, namespace: hetcdc}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hetcdc, app.kubernetes.io/component: worker}
