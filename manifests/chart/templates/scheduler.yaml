{{- $name := quote .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := include "berth.labels" . }}
{{- $configMap := printf "%s-config-%s" .Release.Name (include "berth.filesHash" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $configMap }}
  namespace: {{ $namespace }}
data: {{ include "berth.files" . }}
---
# The highest value that is not reserved, so that no workload preempts berth. Some clusters admit
# system-cluster-critical only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name }}-system
value: 1000000000
description: For berth's own pods.
---
# kube-scheduler places these pods. One leads, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
spec:
  replicas: {{ int .Values.replicas }}
  # An old pod stops only once a new one has read the whole cluster.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Release.Name }}-system
      {{- include "berth.podSettings" . | nindent 6 }}
      # A preference, so that one node is enough.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
          matchLabelKeys: [pod-template-hash]
      # berth takes up to 10 s to settle its writes and hand over the Lease.
      terminationGracePeriodSeconds: 30
      containers:
        - name: scheduler
          image: {{ include "berth.image" . }}
          args:
            - run
            - --listen=0.0.0.0:10261
            - --config=/etc/berth/config.yaml
            {{- if include "berth.derivesGangs" . }}
            - --derive-gangs
            {{- end }}
            {{- with .Values.poolSelector }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
          {{- include "berth.containerSettings" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ $configMap }} }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{ $labels }}
spec:
  selector: {{ $labels }}
  ports:
    - {name: metrics, port: 10261, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
