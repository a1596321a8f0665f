# A small GPU cluster with three tiers of work. Try: berth simulate manifests/examples/gpu-cluster.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
description: Services that people are waiting for.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: batch}
value: 100
description: Training that should finish.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: filler}
value: -10
description: Uses whatever is idle, and is the first to go.
---
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {nvidia.com/gpu.product: A100}
status:
  capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: a100-2
  labels: {nvidia.com/gpu.product: A100}
status:
  capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-1
  labels: {nvidia.com/gpu.product: L4}
status:
  capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
---
# Already running: nodeName puts these pods in place before scheduling starts.
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain}
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      schedulerName: berth
      priorityClassName: batch
      nodeName: a100-1
      containers:
        - name: main
          image: trainer:1
          resources:
            limits: {cpu: 48, memory: 384Gi, nvidia.com/gpu: 8}
---
apiVersion: batch/v1
kind: Job
metadata: {name: finetune}
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      schedulerName: berth
      priorityClassName: batch
      nodeName: a100-2
      containers:
        - name: main
          image: trainer:1
          resources:
            limits: {cpu: 24, memory: 192Gi, nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      schedulerName: berth
      priorityClassName: filler
      nodeName: a100-2
      terminationGracePeriodSeconds: 20
      containers:
        - name: main
          image: trainer:1
          resources:
            limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}
---
# Fits on the idle node.
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed}
spec:
  replicas: 2
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      schedulerName: berth
      priorityClassName: urgent
      containers:
        - name: main
          image: server:1
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
---
# Needs four A100s, and none is free: the filler makes way.
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat}
spec:
  replicas: 1
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      schedulerName: berth
      priorityClassName: urgent
      nodeSelector: {nvidia.com/gpu.product: A100}
      containers:
        - name: main
          image: server:1
          resources:
            limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 4}
---
# Needs a whole node, and may not evict its equals: it waits.
apiVersion: batch/v1
kind: Job
metadata: {name: retrain}
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      schedulerName: berth
      priorityClassName: batch
      containers:
        - name: main
          image: trainer:1
          resources:
            limits: {cpu: 48, memory: 384Gi, nvidia.com/gpu: 8}
---
# Takes what is left.
apiVersion: batch/v1
kind: Job
metadata: {name: render}
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      schedulerName: berth
      priorityClassName: filler
      containers:
        - name: main
          image: renderer:1
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
