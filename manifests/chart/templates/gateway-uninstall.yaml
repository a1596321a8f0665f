{{- if .Values.gateway.enabled }}
# Helm takes the gateway's rights away together with the gateway, so this scales Deployments up from zero beforehand.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-gateway-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    spec:
      serviceAccountName: {{ .Release.Name }}-gateway
      restartPolicy: Never
      {{- include "berth.podSettings" . | nindent 6 }}
      containers:
        - name: gateway
          image: {{ include "berth.image" . }}
          args: [gateway, --uninstall]
          resources: {{ toJson .Values.gateway.resources }}
          {{- include "berth.containerSettings" . | nindent 10 }}
{{- end }}
