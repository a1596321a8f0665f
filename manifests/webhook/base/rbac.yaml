# Rendered from chart/templates/webhook-identity.yaml by scripts/render-manifests.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-webhook
  namespace: "berth-system"
---
# The webhook publishes its certificate in the caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: ["berth"]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-webhook
subjects:
  - kind: ServiceAccount
    name: berth-webhook
    namespace: "berth-system"
