# What `berth cycle` needs, and the service account that has it.
#
# The namespace is for cycles alone. The name of a cycle's record and Lease depends on its selector, so a Role cannot
# list them, and beside the scheduler it would reach the scheduler's Lease too.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-cycle
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-cycle
  namespace: berth-cycle
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-cycle
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Only --force deletes pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete]
  # The rest is read to work out where the pods can go, and whether their workloads have recovered.
  - apiGroups: [""]
    resources: [namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [compositepodgroups]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [list]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list]
  - apiGroups: [berth.dev]
    resources: [queues]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-cycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-cycle}
subjects:
  - {kind: ServiceAccount, name: berth-cycle, namespace: berth-cycle}
---
# For a cycle's record and its Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-cycle
  namespace: berth-cycle
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-cycle
  namespace: berth-cycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-cycle}
subjects:
  - {kind: ServiceAccount, name: berth-cycle, namespace: berth-cycle}
