# Rendered from chart/templates/priority-classes.yaml by scripts/render-manifests.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
description: Services that people are waiting for.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: batch
value: 100
description: Training that should finish.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: filler
value: -10
description: Uses whatever is idle, and is the first to go.
