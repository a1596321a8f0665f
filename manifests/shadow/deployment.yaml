apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-shadow
  namespace: berth-shadow
spec:
  # A second one would count everything twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-shadow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-shadow}
    spec:
      serviceAccountName: berth-shadow
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: shadow
          image: berth:0.1.0
          args: [run, --shadow, --listen=0.0.0.0:10261]
          ports:
            - {name: metrics, containerPort: 10261}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-shadow
  namespace: berth-shadow
  labels: {app.kubernetes.io/name: berth-shadow}
spec:
  selector: {app.kubernetes.io/name: berth-shadow}
  ports:
    - {name: metrics, port: 10261, targetPort: metrics}
