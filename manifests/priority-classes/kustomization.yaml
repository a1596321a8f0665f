# Three example tiers. None is the default, so pods that name no class keep their priority.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [classes.yaml]
