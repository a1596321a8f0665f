# vision runs on all 32 GPUs. A simulation's clock starts at the latest of these times.
apiVersion: v1
kind: Pod
metadata: {name: detect, namespace: vision}
spec:
  schedulerName: berth
  nodeName: a1
  containers: [{name: main, image: trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-01T12:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: probe, namespace: vision}
spec:
  schedulerName: berth
  nodeName: a2
  containers: [{name: main, image: trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T12:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep-1, namespace: vision}
spec:
  schedulerName: berth
  nodeName: b1
  containers: [{name: main, image: trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T10:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep-2, namespace: vision}
spec:
  schedulerName: berth
  nodeName: b2
  containers: [{name: main, image: trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T10:00:00Z"}
