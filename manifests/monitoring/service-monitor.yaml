# Rendered from chart/templates/service-monitor.yaml by scripts/render-manifests.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: "berth"
  namespace: "berth-system"
spec:
  # The alerts and the dashboard select job="berth". The gateway is job="berth-gateway".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/instance: "berth" }
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [berth, berth-gateway]}
  endpoints:
    - {port: metrics, interval: 30s}
