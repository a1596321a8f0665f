# Rendered from chart/templates/scheduler.yaml by scripts/render-manifests.
# The highest value that is not reserved, so that no workload preempts berth. Some clusters admit
# system-cluster-critical only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-system
value: 1000000000
description: For berth's own pods.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth"
  namespace: "berth-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
---
apiVersion: v1
kind: Service
metadata:
  name: "berth"
  namespace: "berth-system"
  labels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
spec:
  selector: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
  ports:
    - {name: metrics, port: 10261, targetPort: metrics}
---
# kube-scheduler places these pods. One leads, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth"
  namespace: "berth-system"
spec:
  replicas: 2
  # An old pod stops only once a new one has read the whole cluster.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
  template:
    metadata:
      labels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
    spec:
      serviceAccountName: "berth"
      priorityClassName: berth-system
      nodeSelector: {"kubernetes.io/os":"linux"}
      # A preference, so that one node is enough.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {"app.kubernetes.io/instance":"berth","app.kubernetes.io/name":"berth"}
          matchLabelKeys: [pod-template-hash]
      # berth takes up to 10 s to settle its writes and hand over the Lease.
      terminationGracePeriodSeconds: 30
      containers:
        - name: scheduler
          image: "berth:0.1.0"
          args:
            - run
            - --listen=0.0.0.0:10261
            - --config=/etc/berth/config.yaml
          ports:
            - {name: metrics, containerPort: 10261}
          # berth listens once it has reached the API server and checked its permissions.
          startupProbe:
            httpGet: {port: metrics, path: /livez}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # A standby is ready too.
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: metrics, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          # No limits: memory grows with the cluster, and both replicas would hit a limit together.
          resources: {"requests":{"cpu":"200m","memory":"256Mi"}}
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
        - {name: config, configMap: {name: berth-config }}
