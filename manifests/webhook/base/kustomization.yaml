# The webhook, with a certificate that it makes itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, config, deployment.yaml, configuration.yaml]
