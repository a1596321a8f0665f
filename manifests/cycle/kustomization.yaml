# The service account for `berth cycle`, in a namespace of its own. job.yaml is left out, because
# creating it starts a cycle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, cluster-api.yaml]
