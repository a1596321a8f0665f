# The ConfigMap's name ends in a hash of its files, so a change rolls the pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  # Not `berth`: kustomize would take a role's resourceNames for a reference to it, and rewrite them.
  - name: berth-config
    namespace: berth-system
    files: [config.yaml]
