# The gateway: a proxy that scales Deployments on their requests. A cluster needs only one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, deployment.yaml]
# A file of its own, so that a change to the scheduler's profiles does not roll the gateway.
configMapGenerator:
  - name: berth-gateway-config
    namespace: berth-system
    files: [config.yaml]
