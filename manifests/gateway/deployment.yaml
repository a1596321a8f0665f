# Rendered from chart/templates/gateway.yaml by scripts/render-manifests.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-gateway
  namespace: "berth-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-gateway
  namespace: "berth-system"
spec:
  type: ClusterIP
  selector: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# A separate Service, so that a load balancer for the proxy does not publish the metrics.
apiVersion: v1
kind: Service
metadata:
  name: berth-gateway-metrics
  namespace: "berth-system"
  labels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
spec:
  selector: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
  ports:
    - {name: metrics, port: 10263, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-gateway
  namespace: "berth-system"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
  template:
    metadata:
      labels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
    spec:
      serviceAccountName: berth-gateway
      # A workload that the gateway scales up must never preempt the gateway.
      priorityClassName: berth-system
      nodeSelector: {"kubernetes.io/os":"linux"}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth-gateway"}
          matchLabelKeys: [pod-template-hash]
      # --shutdown-delay, --drain-timeout, and 15 s to hand over the Lease.
      terminationGracePeriodSeconds: 330
      containers:
        - name: gateway
          image: "berth:0.1.0"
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
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: metrics, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"requests":{"cpu":"200m","memory":"128Mi"}}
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
        - {name: config, configMap: {name: berth-gateway-config }}
