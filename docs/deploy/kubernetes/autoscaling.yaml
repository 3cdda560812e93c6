apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: taskyard-worker
spec:
  scaleTargetRef:
    name: taskyard-worker
  minReplicaCount: 0
  # If the queue has a concurrency, more workers than fill it would stand idle.
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Running tasks count too, or busy workers would be stopped once the queue is empty.
        query: sum(max by (queue, state) (taskyard_backlog_tasks{kind="export"}))
        # One worker's slots.
        threshold: "5"
