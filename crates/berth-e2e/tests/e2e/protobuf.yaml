# The fields of a node and of a pod that berth reads from protobuf, less those that Kubernetes 1.34 lacks or has turned off.
apiVersion: v1
kind: Node
metadata: {name: a, labels: {zone: east, empty: ""}}
spec:
  unschedulable: true
  taints: [{key: team, value: vision, effect: NoSchedule}]
status:
  capacity: {cpu: "8", memory: 16Gi, pods: "110"}
  allocatable: {cpu: 7500m, memory: 15Gi, pods: "100"}
  images: [{names: ["app:1", "app:stable"], sizeBytes: 5000000000}]
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: sandbox
overhead: {podFixed: {cpu: 250m}}
---
apiVersion: v1
kind: Pod
metadata:
  name: waiting
  generateName: waiting-
  namespace: default
  labels: {app: web, revision: "2", tenant: one}
  annotations: {berth.dev/checkpointed-at: "2026-01-01T00:00:00Z"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: "1234", controller: true}]
spec:
  schedulerName: another
  schedulingGates: [{name: example.com/quota}]
  priorityClassName: system-cluster-critical
  priority: 2000000000
  preemptionPolicy: PreemptLowerPriority
  runtimeClassName: sandbox
  terminationGracePeriodSeconds: 0
  activeDeadlineSeconds: 600
  restartPolicy: Never
  os: {name: linux}
  hostUsers: false
  nodeSelector: {zone: east}
  resources: {requests: {cpu: "2"}, limits: {cpu: "4"}}
  resourceClaims: [{name: own, resourceClaimTemplateName: gpu}, {name: shared, resourceClaimName: link}]
  tolerations: [{key: team, operator: Equal, value: vision, effect: NoExecute, tolerationSeconds: 0}]
  initContainers: [{name: proxy, image: "proxy:1", restartPolicy: Always}]
  containers:
    - name: app
      image: "app:1"
      env: [{name: TOKEN, value: hush}]
      ports: [{containerPort: 80}, {containerPort: 53, hostPort: 5353, hostIP: 127.0.0.1, protocol: UDP}]
      resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: "1", memory: 2Gi}}
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: [east, ""]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [b]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 7, preference: {matchExpressions: [{key: disk, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, labelSelector: {matchLabels: {app: cache}}, namespaces: [one, two], matchLabelKeys: [revision]}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 9, podAffinityTerm: {topologyKey: rack, labelSelector: {}, namespaceSelector: {}, mismatchLabelKeys: [tenant]}}
  topologySpreadConstraints:
    - {maxSkew: 2, minDomains: 3, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}},
       matchLabelKeys: [revision], nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor}
  volumes:
    - {name: scratch, emptyDir: {}}
    - {name: memory, emptyDir: {medium: Memory}}
    - {name: settings, configMap: {name: settings}}
    - {name: claim, persistentVolumeClaim: {claimName: data, readOnly: true}}
    - {name: gce, gcePersistentDisk: {pdName: disk-1, readOnly: true}}
    - {name: ebs, awsElasticBlockStore: {volumeID: disk-2, readOnly: true}}
    - {name: iscsi, iscsi: {targetPortal: "127.0.0.1:3260", iqn: "iqn.2026-01.com.example:disk", lun: 0, readOnly: true}}
    - {name: rbd, rbd: {monitors: ["127.0.0.1:6789"], image: disk-3, pool: fast, readOnly: true}}
    - {name: cinder, cinder: {volumeID: disk-4, readOnly: true}}
    - {name: vsphere, vsphereVolume: {volumePath: disk-5}}
    - {name: azure, azureDisk: {diskName: six, diskURI: /subscriptions/disk-6, kind: Managed, readOnly: true}}
    - {name: portworx, portworxVolume: {volumeID: disk-7, readOnly: true}}
    - {name: csi, csi: {driver: disks.example.com, readOnly: true}}
    - name: ephemeral
      ephemeral:
        volumeClaimTemplate:
          metadata: {labels: {app: web}}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
            selector: {matchLabels: {speed: fast}}
            storageClassName: ""
            volumeAttributesClassName: gold
            volumeMode: Block
            volumeName: volume-1
status:
  nominatedNodeName: a
  resourceClaimStatuses: [{name: own, resourceClaimName: waiting-own}]
  conditions:
    - {type: PodScheduled, status: "False", reason: Unschedulable, message: no room, lastTransitionTime: "2026-01-01T00:00:01Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: ended, namespace: default, finalizers: [example.com/keep]}
spec:
  nodeName: a
  priority: -5
  hostNetwork: true
  initContainers: [{name: setup, image: "setup:1"}]
  containers: [{name: app, image: "app:1"}]
status:
  phase: Failed
  reason: OutOfcpu
  message: Pod was rejected
  startTime: "2026-01-01T00:00:02Z"
  initContainerStatuses: [{name: setup, image: "setup:1", state: {terminated: {exitCode: 0, finishedAt: "2026-01-01T00:00:03Z"}}}]
  containerStatuses:
    - {name: app, image: "app:1", allocatedResources: {cpu: "2"}, resources: {requests: {cpu: "1"}}, state: {waiting: {}}}
