{{- if .Values.gateway.enabled }}
{{- $name := printf "%s-gateway" .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
{{- $gateway := .Values.gateway }}
{{- $labels := dict "app.kubernetes.io/name" "berth-gateway" "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- $config := dict "apiVersion" "berth.dev/v1" "kind" "Configuration" "gateway" $gateway.config | toYaml }}
{{- $configMap := printf "%s-config-%s" $name (sha256sum $config | trunc 10) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $configMap }}
  namespace: {{ $namespace }}
data: {{ dict "config.yaml" $config | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
spec:
  replicas: {{ int $gateway.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      serviceAccountName: {{ $name }}
      # A workload that the gateway scales up must never preempt the gateway.
      priorityClassName: {{ .Release.Name }}-system
      {{- include "berth.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
          matchLabelKeys: [pod-template-hash]
      # --shutdown-delay, --drain-timeout, and 15 s to hand over the Lease.
      terminationGracePeriodSeconds: {{ add $gateway.drainSeconds 30 }}
      containers:
        - name: gateway
          image: {{ include "berth.image" . }}
          args:
            - gateway
            - --proxy-listen=0.0.0.0:8080
            - --listen=0.0.0.0:10263
            - --config=/etc/berth/config.yaml
            # Keeps accepting until the Service has stopped sending connections here.
            - --shutdown-delay=15s
            - --drain-timeout={{ int $gateway.drainSeconds }}s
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
          resources: {{ toJson $gateway.resources }}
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
  {{- with $gateway.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $gateway.service.type }}
  selector: {{ $labels }}
  ports:
    - {name: http, port: {{ int $gateway.service.port }}, targetPort: http}
---
# A separate Service, so that a load balancer for the proxy does not publish the metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ $namespace }}
  labels: {{ $labels }}
spec:
  selector: {{ $labels }}
  ports:
    - {name: metrics, port: 10263, targetPort: metrics}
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
{{- end }}
