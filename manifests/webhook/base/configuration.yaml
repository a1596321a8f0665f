# Rendered from chart/templates/webhook-configuration.yaml by scripts/render-manifests.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "berth"
webhooks:
  - name: requests.berth.dev
    clientConfig:
      service: {namespace: "berth-system", name: berth-webhook, path: /mutate}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    # The API server evaluates this itself, so no other pod depends on the webhook.
    # List every profile that has requestRules.
    matchConditions:
      - name: profile-has-request-rules
        expression: has(object.spec.schedulerName) && object.spec.schedulerName in ['berth-autopilot']
    # The webhook's own pods must start without it, even if a policy sets every pod's schedulerName.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["berth-system"]}
    failurePolicy: Fail
    # Containers that later webhooks add count too.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
