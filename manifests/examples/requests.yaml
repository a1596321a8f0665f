# berth requests manifests/examples/requests.yaml
# The Deployment and the Job are adjusted, the Pod is refused, and the Service passes through.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: app
          image: web:1
          resources:
            requests: {cpu: 4, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: embed}
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-t4}
      containers:
        - name: embed
          image: embedder:1
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
  containers:
    - name: trainer
      image: trainer:1
      resources:
        limits: {nvidia.com/gpu: 3}
