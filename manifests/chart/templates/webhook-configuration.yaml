{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" .Release.Name }}
{{- $namespace := quote .Release.Namespace }}
{{- $adjusted := list }}
{{- range include "berth.profiles" . | fromJsonArray }}
  {{- if kindIs "map" .requestRules }}
    {{- $adjusted = append $adjusted (squote .schedulerName) }}
  {{- end }}
{{- end }}
{{- if not $adjusted }}
  {{- fail "webhook.enabled needs a profile with requestRules in config.profiles" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ quote .Release.Name }}
  {{- if .Values.webhook.certManager }}
  annotations: {cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }} }
  {{- end }}
webhooks:
  - name: requests.berth.dev
    clientConfig:
      service: {namespace: {{ $namespace }}, name: {{ $name }}, path: /mutate}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    matchConditions:
      - name: profile-has-request-rules
        expression: has(object.spec.schedulerName) && object.spec.schedulerName in [{{ join ", " $adjusted }}]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ $namespace }}]}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
{{- end }}
