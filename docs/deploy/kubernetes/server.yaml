apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskyard
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: taskyard }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskyard }
    spec:
      # More than shutdown_delay, shutdown_grace and stop_grace together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: taskyard }
      containers:
        - name: taskyard
          image: taskyard
          args: [serve, --config, /etc/taskyard/taskyard.toml, --log-format, json]
          envFrom:
            - secretRef: { name: taskyard }
          env:
            - name: WORKER_TOKEN
              valueFrom:
                secretKeyRef: { name: taskyard-worker, key: token }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: TASKYARD_ADVERTISE
              value: $(POD_IP):50051
          ports:
            - { name: api, containerPort: 50051 }
          # A migration, or reading a large backlog, can make a start take minutes.
          startupProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 2
            failureThreshold: 2
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/taskyard, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: taskyard }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: taskyard
spec:
  selector: { app.kubernetes.io/name: taskyard }
  ports:
    - { name: api, port: 50051, targetPort: api }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taskyard
spec:
  maxUnavailable: 1
  # No server is ready while the database is away, and that must not hold up a machine's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: taskyard }
