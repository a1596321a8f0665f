# berth convert manifests/examples/knative-service.yaml
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: model, namespace: default}
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/max-scale: "4"
    spec:
      containerConcurrency: 8
      timeoutSeconds: 120
      containers:
        - image: model-server:1
          readinessProbe:
            httpGet: {path: /healthz}
  traffic:
    - {latestRevision: true, percent: 100, tag: current}
