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
    # The API server evaluates this itself, so no other pod depends on the webhook.
    # List every profile that has requestRules.
    matchConditions:
      - name: profile-has-request-rules
        expression: has(object.spec.schedulerName) && object.spec.schedulerName in [{{ join ", " $adjusted }}]
    # The webhook's own pods must start without it, even if a policy sets every pod's schedulerName.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ $namespace }}]}
    failurePolicy: Fail
    # Containers that later webhooks add count too.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
{{- end }}
