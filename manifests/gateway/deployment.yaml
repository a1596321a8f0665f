apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-gateway
  namespace: berth-system
spec:
  # Only the leader is ready. More replicas are spares, and need maxUnavailable = replicas - 1.
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
    spec:
      serviceAccountName: berth-gateway
      # So that a workload that it wakes never preempts it.
      priorityClassName: berth-system
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
          matchLabelKeys: [pod-template-hash]
      # The delay, the drain, and 15 s to hand over the Lease.
      terminationGracePeriodSeconds: 330
      containers:
        - name: gateway
          image: berth:0.1.0
          args:
            - gateway
            - --proxy-listen=0.0.0.0:8080
            - --listen=0.0.0.0:10263
            - --config=/etc/berth/config.yaml
            # Keeps accepting until the Service has stopped sending connections here.
            - --shutdown-delay=15s
            - --drain-timeout=300s
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 10263}
          startupProbe:
            httpGet: {port: metrics, path: /livez}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 120
          # Quick, because a spare that takes the lead gets no traffic until it is seen to be ready.
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: metrics, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 200m, memory: 128Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - {name: config, configMap: {name: berth-gateway-config}}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-gateway
  namespace: berth-system
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Apart, so that a load balancer for the proxy does not publish the metrics.
apiVersion: v1
kind: Service
metadata:
  name: berth-gateway-metrics
  namespace: berth-system
  labels: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
spec:
  selector: {app.kubernetes.io/name: berth-gateway, app.kubernetes.io/instance: berth}
  ports:
    - {name: metrics, port: 10263, targetPort: metrics}
