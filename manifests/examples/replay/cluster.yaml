# Four nodes of 8 GPUs, which three teams share. jobs.csv is a made-up week of their jobs.
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: language}
spec: {namespaces: [language], quota: {nvidia.com/gpu: 16}}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: speech}
spec: {namespaces: [speech], quota: {nvidia.com/gpu: 8}}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: vision}
spec: {namespaces: [vision], quota: {nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-4}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
