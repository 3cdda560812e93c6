# Three servers and their workers. docs/deployment.md says what they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - server.yaml
  - worker.yaml
  # Remove this line if the cluster has no KEDA.
  - autoscaling.yaml

# Its name carries a hash, so an edit restarts the servers one by one.
configMapGenerator:
  - name: taskyard
    files: [taskyard.toml]

# Replace these with the images that you built and pushed.
images:
  - name: taskyard
    newName: registry.example.com/taskyard
    newTag: "1"
  - name: taskyard-worker
    newName: registry.example.com/taskyard-worker
    newTag: "1"
