apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: berth-system
spec:
  # The alerts and the dashboard select job="berth".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/instance: berth}
  endpoints:
    - {port: metrics, interval: 30s}
