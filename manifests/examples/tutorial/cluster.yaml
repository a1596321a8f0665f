# Two teams share two racks. Each rack has two nodes of 8 GPUs.
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: language}
spec: {namespaces: [language], quota: {nvidia.com/gpu: 16}}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: vision}
spec: {namespaces: [vision], quota: {nvidia.com/gpu: 16}}
---
apiVersion: v1
kind: Node
metadata: {name: a1, labels: {example.com/rack: a}}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: a2, labels: {example.com/rack: a}}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b1, labels: {example.com/rack: b}}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Node
metadata: {name: b2, labels: {example.com/rack: b}}
status: {allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}}
