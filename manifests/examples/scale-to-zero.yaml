# kubectl apply -k manifests/priority-classes
# kubectl apply -f manifests/examples/scale-to-zero.yaml
# For a node with two GPUs. Fillers hold both until a request wakes the model server, which preempts one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
  annotations:
    autoscaling.knative.dev/min-scale: "0"
    autoscaling.knative.dev/max-scale: "1"
    autoscaling.knative.dev/window: 60s
    berth.dev/container-concurrency: "4"
spec:
  # Leave this out of a file that is applied again while it serves: the gateway owns the number.
  replicas: 0
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
    spec:
      schedulerName: berth
      priorityClassName: urgent
      containers:
        - name: server
          image: busybox:1
          command:
            - sh
            - -c
            - |
              mkdir /www
              echo "Hello from $HOSTNAME" >/www/index.html
              httpd -f -p 8080 -h /www &
              # Stop listening, then let the process of each open connection finish.
              trap 'kill $!; wait; while pidof httpd >/dev/null; do sleep 0.1; done; exit 0' TERM
              wait $!
          ports: [{containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 1
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: filler}
spec:
  replicas: 2
  selector:
    matchLabels: {app: filler}
  template:
    metadata:
      labels: {app: filler}
    spec:
      schedulerName: berth
      priorityClassName: filler
      # A request that wakes the model server waits this long for a filler that ignores SIGTERM.
      terminationGracePeriodSeconds: 10
      containers:
        - name: work
          image: busybox:1
          command: [sh, -c, "trap 'exit 0' TERM; sleep 1000000 & wait"]
          resources:
            limits: {nvidia.com/gpu: 1}
