# Rendered from chart/templates/webhook-identity.yaml by scripts/render-manifests.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-webhook-ca
  namespace: "berth-system"
spec:
  isCA: true
  commonName: berth-webhook-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  secretName: berth-webhook-ca
  issuerRef: {name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-webhook
  namespace: "berth-system"
spec:
  dnsNames: [berth-webhook.berth-system.svc]
  secretName: berth-webhook-tls
  issuerRef: {name: berth-webhook-ca}
---
# A long-lived authority signs the serving certificate. So a renewal leaves the caBundle as it is, and
# replicas that have not seen the new files yet are still trusted.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-self-signed
  namespace: "berth-system"
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-webhook-ca
  namespace: "berth-system"
spec:
  ca: {secretName: berth-webhook-ca}
