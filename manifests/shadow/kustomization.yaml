# berth as a shadow, which can only read. It needs no other part, and has a namespace of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, deployment.yaml]
