# A gang of two pods, which must share a rack.
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: language}
spec:
  parallelism: 2
  template:
    metadata:
      annotations:
        berth.dev/min-members: all
        berth.dev/required-topology: example.com/rack
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers: [{name: main, image: trainer:1, resources: {limits: {nvidia.com/gpu: 8}}}]
