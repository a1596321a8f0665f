# The scheduler. The folders webhook, gateway, priority-classes, monitoring and cycle are optional, and
# come after it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, queue-crd.yaml, rbac.yaml, config, scheduler.yaml]
