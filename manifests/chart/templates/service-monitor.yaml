{{- if .Values.serviceMonitor.enabled }}
{{- $name := quote .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  {{- with .Values.serviceMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  # The alerts and the dashboard select job="berth". The gateway is job="berth-gateway".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ $name }} }
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [berth, berth-gateway]}
  endpoints:
    - {port: metrics, interval: 30s}
{{- end }}
