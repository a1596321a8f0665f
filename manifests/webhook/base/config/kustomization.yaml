# The scheduler's configuration, in a ConfigMap of its own so that the webhook can be deleted alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../config]
nameSuffix: -webhook
