# It has no `replicas`, since autoscaling.yaml sets that.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskyard-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: taskyard-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskyard-worker }
    spec:
      # More than shutdown_grace and stop_grace together. A task that is stopped runs again elsewhere.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: taskyard-worker
          args: [worker, --config, /app/taskyard.toml, --listen, "0.0.0.0:9090", --log-format, json]
          env:
            - name: TASKYARD_SERVER
              value: http://taskyard:50051
            - name: TASKYARD_TOKEN
              valueFrom:
                secretKeyRef: { name: taskyard-worker, key: token }
          ports:
            - { name: health, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: health }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
