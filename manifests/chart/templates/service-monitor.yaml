{{- if .Values.serviceMonitor.enabled }}
{{- $name := quote .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := include "berth.labels" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  {{- with .Values.serviceMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ $labels }}
  endpoints:
    - {port: metrics, interval: 30s}
{{- end }}
