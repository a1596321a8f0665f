# What --cluster-api needs, in a cluster that manages itself. With --management-kubeconfig, bind this
# role to that file's user in the management cluster instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-cycle-machines
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [get, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-cycle-machines
  # The namespace of the pool's MachineDeployment.
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-cycle-machines}
subjects:
  - {kind: ServiceAccount, name: berth-cycle, namespace: berth-cycle}
