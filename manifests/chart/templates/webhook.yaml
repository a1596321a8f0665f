{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
{{- $certManager := .Values.webhook.certManager }}
{{- $labels := dict "app.kubernetes.io/name" $name | toJson }}
{{- $configMap := printf "%s-config-webhook-%s" .Release.Name (include "berth.filesHash" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $configMap }}
  namespace: {{ $namespace }}
data: {{ include "berth.files" . }}
---
# kube-scheduler places these pods, so they start without the webhook or berth.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
spec:
  replicas: {{ int .Values.webhook.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if $certManager }}
      automountServiceAccountToken: false
      {{- end }}
      priorityClassName: {{ .Release.Name }}-system
      {{- include "berth.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: webhook
          image: {{ include "berth.image" . }}
          args:
            - webhook
            # The control plane of a private GKE cluster reaches pods only on 443 and on this port.
            - --listen=0.0.0.0:10250
            - --config=/etc/berth/config.yaml
            {{- if $certManager }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else }}
            - --webhook-configuration={{ .Release.Name }}
            - --dns-name={{ $name }}.{{ .Release.Namespace }}.svc
            {{- end }}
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
          resources: {{ toJson .Values.webhook.resources }}
          {{- include "berth.containerSettings" . | nindent 10 }}
          volumeMounts:
            {{- if $certManager }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        {{- if $certManager }}
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
        {{- end }}
        - {name: config, configMap: {name: {{ $configMap }} }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
spec:
  selector: {{ $labels }}
  ports:
    - {name: https, port: 443, targetPort: https}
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
