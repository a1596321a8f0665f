# Rendered from chart/templates/webhook.yaml by scripts/render-manifests.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-webhook
  namespace: "berth-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {"app.kubernetes.io/name":"berth-webhook"}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  namespace: "berth-system"
spec:
  selector: {"app.kubernetes.io/name":"berth-webhook"}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# kube-scheduler places these pods, so they start without the webhook or berth.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-webhook
  namespace: "berth-system"
spec:
  replicas: 2
  selector:
    matchLabels: {"app.kubernetes.io/name":"berth-webhook"}
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"berth-webhook"}
    spec:
      serviceAccountName: berth-webhook
      priorityClassName: berth-system
      nodeSelector: {"kubernetes.io/os":"linux"}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {"app.kubernetes.io/name":"berth-webhook"}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: webhook
          image: "berth:0.1.0"
          args:
            - webhook
            # The control plane of a private GKE cluster reaches pods only on 443 and on this port.
            - --listen=0.0.0.0:10250
            - --config=/etc/berth/config.yaml
            - --webhook-configuration=berth
            - --dns-name=berth-webhook.berth-system.svc
          ports:
            - {name: https, containerPort: 10250}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            failureThreshold: 6
          lifecycle:
            # Keeps serving until the Service has stopped sending requests here.
            preStop:
              sleep: {seconds: 5}
          resources: {"requests":{"cpu":"50m","memory":"64Mi"}}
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
        - {name: config, configMap: {name: berth-config-webhook }}
