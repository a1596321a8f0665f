# An object of every kind that is read, with most of the fields that matter. An API server accepts them.
# Whatever says "hush" must stay out of a snapshot.
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: shop}, annotations: {contact: hush}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: checkout}
value: 1000
preemptionPolicy: PreemptLowerPriority
description: hush
---
apiVersion: v1
kind: Node
metadata: {name: a, labels: {zone: east, kubernetes.io/hostname: a}, annotations: {owner: hush}}
spec:
  providerID: cloud://hush
  taints: [{key: dedicated, value: shop, effect: PreferNoSchedule}]
status:
  capacity: {cpu: "8", memory: 32Gi, ephemeral-storage: 99Gi, pods: "110", nvidia.com/gpu: "2", hugepages-2Mi: "0"}
  allocatable: {cpu: "8", memory: 30Gi, ephemeral-storage: 90Gi, pods: "110", nvidia.com/gpu: "2"}
  addresses: [{type: Hostname, address: hush}]
  conditions: [{type: Ready, status: "True", message: hush}]
  images: [{names: ["web:1"], sizeBytes: 500000000}]
  nodeInfo: {machineID: hush}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: default
  labels: {app: web}
  annotations: {token: hush, volcano.sh/preemptable: "false"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web-set, controller: true}]
spec:
  nodeName: a
  hostNetwork: true
  imagePullSecrets: [{name: hush}]
  terminationGracePeriodSeconds: 5
  initContainers:
    - {name: proxy, image: "proxy:1", restartPolicy: Always, args: [hush], resources: {requests: {cpu: 100m}}}
  containers:
    - name: main
      image: web:1
      command: [hush]
      env: [{name: TOKEN, value: hush}, {name: KEY, valueFrom: {secretKeyRef: {name: hush, key: hush}}}]
      envFrom: [{configMapRef: {name: hush}}]
      livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: hush}]}}
      ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]
      volumeMounts: [{name: hush, mountPath: /hush}]
      resources: {requests: {cpu: "1", memory: 1Gi}, limits: {nvidia.com/gpu: "1"}}
  volumes:
    - {name: hush, secret: {secretName: hush}}
    - {name: hush-settings, configMap: {name: hush}}
    - {name: vault, csi: {driver: disk.example.com, volumeAttributes: {key: hush}, nodePublishSecretRef: {name: hush}}}
    - {name: lun, iscsi: {targetPortal: "hush:3260", iqn: "iqn.2020-01.com.example:lun", lun: 0, readOnly: true}}
status:
  phase: Running
  message: hush
  startTime: "2026-01-01T00:00:00Z"
  conditions: [{type: Ready, status: "True", message: hush}, {type: Initialized, status: "True"}]
  containerStatuses:
    - {name: main, containerID: "runtime://hush", allocatedResources: {cpu: "2"}, resources: {requests: {cpu: "2"}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  namespace: default
  labels: {app: trainer}
  annotations: {gang.scheduling.koordinator.sh/name: run, gang.scheduling.koordinator.sh/min-available: "1"}
spec:
  priorityClassName: checkout
  nodeSelector: {zone: east}
  tolerations: [{key: dedicated, operator: Equal, value: shop, effect: PreferNoSchedule}]
  containers: [{name: main, image: "trainer:1", resources: {requests: {cpu: "2"}, claims: [{name: gpu}]}}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data}}
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, minDomains: 1, nodeTaintsPolicy: Honor,
       nodeAffinityPolicy: Ignore, labelSelector: {matchLabels: {app: trainer}}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [east]}]}]
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchFields: [{key: metadata.name, operator: In, values: [a]}]}}
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 9, podAffinityTerm: {topologyKey: zone, labelSelector: {}, matchLabelKeys: [app]}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, namespaces: [shop], namespaceSelector: {}, labelSelector: {matchLabels: {app: rival}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: default}
spec: {selector: {app: web}, ports: [{name: hush, port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: default}
spec: {selector: {matchLabels: {app: web}}, maxUnavailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow}
status: {observedGeneration: 1, disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1, expectedPods: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: default, annotations: {kubectl.kubernetes.io/last-applied-configuration: hush}}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}, annotations: {checksum: hush, autopilot.gke.io/primary-container: main}}
    spec:
      schedulerName: berth-autopilot
      containers: [{name: proxy, image: "proxy:1"}, {name: main, image: "api:1", env: [{name: A, value: hush}]}]
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web, namespace: default}
spec:
  selector: {matchExpressions: [{key: app, operator: Exists}]}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: "web:1", args: [hush]}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: old, namespace: default}
spec:
  selector: {app: old}
  template: {metadata: {labels: {app: old}}, spec: {containers: [{name: main, image: "old:1", args: [hush]}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default}
spec:
  serviceName: hush
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: "db:1", args: [hush]}]}}
  volumeClaimTemplates:
    - {metadata: {name: log}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 2Gi}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: default}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {schedulingGates: [{name: example.com/later}], containers: [{name: main, image: "agent:1", args: [hush]}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: default}
spec:
  parallelism: 3
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resources: {requests: {cpu: "1"}}
      containers: [{name: main, image: "report:1", args: [hush]}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: disk.example.com
parameters: {password: hush}
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [east]}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk, labels: {tier: gold}}
spec:
  storageClassName: fast
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  mountOptions: [password=hush]
  claimRef: {namespace: default, name: data}
  csi: {driver: disk.example.com, volumeHandle: disk-1, volumeAttributes: {key: hush}}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}
status: {phase: Bound, message: hush}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec:
  storageClassName: fast
  volumeName: disk
  volumeMode: Block
  accessModes: [ReadWriteOnce]
  selector: {matchLabels: {tier: gold}}
  resources: {requests: {storage: 5Gi}}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: a}
spec: {drivers: [{name: disk.example.com, nodeID: hush, topologyKeys: [zone], allocatable: {count: 8}}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example.com}
spec: {storageCapacity: true, tokenRequests: [{audience: hush}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: east, namespace: default}
storageClassName: fast
nodeTopology: {matchLabels: {zone: east}}
capacity: 100Gi
maximumVolumeSize: 50Gi
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: disk-on-a}
spec: {attacher: disk.example.com, nodeName: a, source: {persistentVolumeName: disk}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]
  config: [{opaque: {driver: gpu.example.com, parameters: {licence: hush}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a}
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: a, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu0, attributes: {model: {string: big}, numa: {int: 0}}, capacity: {memory: {value: 80Gi}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu, namespace: default}
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu
          count: 1
          selectors: [{cel: {expression: "device.attributes['gpu.example.com'].model == 'big'"}}]
    constraints: [{requests: [gpu], matchAttribute: gpu.example.com/numa}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpus, namespace: default}
spec: {spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu, allocationMode: All}}]}}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: run, namespace: default}
spec: {minMember: 2, minResources: {cpu: "2"}, scheduleTimeoutSeconds: 10}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: run, namespace: default}
spec: {minMember: 3, queue: team, priorityClassName: checkout}
---
apiVersion: scheduling.run.ai/v2alpha2
kind: PodGroup
metadata: {name: run, namespace: default}
spec: {minMember: 3, queue: team, topologyConstraint: {topology: hush, requiredTopologyLevel: rack}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: hush
overhead: {podFixed: {cpu: 250m}}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: run, namespace: default}
spec: {schedulingPolicy: {gang: {minCount: 4}}}
---
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata: {name: run, namespace: default}
spec: {schedulingPolicy: {gang: {minCount: 5}}}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: PodGroup
metadata: {name: part, namespace: default}
spec: {parentCompositePodGroupName: whole, schedulingConstraints: {topology: [{key: rack}]}}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: CompositePodGroup
metadata: {name: whole, namespace: default}
spec: {schedulingPolicy: {gang: {minGroupCount: 2}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: retried, namespace: default, annotations: {berth.dev/min-members: all}}
spec: {parallelism: 4, backoffLimit: 3, suspend: true}
status: {failed: 1}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: set, namespace: default}
spec:
  suspend: true
  replicatedJobs:
    - {name: init}
    - {name: node, replicas: 2, dependsOn: [{name: init}], template: {spec: {parallelism: 4}}}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: llm, namespace: default}
spec:
  startupPolicy: LeaderReady
  replicas: 2
  leaderWorkerTemplate: {size: 2, workerTemplate: {spec: {containers: [{name: main}]}}}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: torch, namespace: default}
spec: {pytorchReplicaSpecs: {Master: {replicas: 1}, Worker: {replicas: 3}}, elasticPolicy: {minReplicas: 2}}
status: {conditions: [{type: Succeeded, status: "True"}]}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ray, namespace: default}
spec: {suspend: true, workerGroupSpecs: [{groupName: gpu, replicas: 3, minReplicas: 1, numOfHosts: 2}]}
---
apiVersion: berth.dev/v1
kind: Queue
metadata: {name: team}
spec:
  parent: department
  namespaces: [team]
  namespaceSelector: {matchLabels: {team: ours}}
  quota: {nvidia.com/gpu: 8}
  limit: {cpu: 64}
  weight: 2
  models: [{model: H100, quota: 2, limit: 4}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata: {name: repair-v1}
spec:
  deviceSelector: {driver: gpu.example.com, pool: elsewhere, device: gpu0}
  taint: {key: repair, value: fan, effect: NoSchedule}
---
apiVersion: resource.k8s.io/v1beta2
kind: DeviceTaintRule
metadata: {name: repair-v1beta2}
spec:
  deviceSelector: {driver: gpu.example.com, pool: elsewhere, device: gpu0}
  taint: {key: repair, value: fan, effect: NoSchedule}
---
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: repair-v1alpha3}
spec:
  deviceSelector: {driver: gpu.example.com, pool: elsewhere, device: gpu0}
  taint: {key: repair, value: fan, effect: NoSchedule}
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tune}
spec:
  rayClusterSpec:
    headGroupSpec: {template: {spec: {containers: [{name: head}]}}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: finetune}
spec: {runtimeRef: {name: torch}, trainer: {numNodes: 2, resourcesPerNode: {requests: {cpu: 10m}}}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  template:
    spec:
      replicatedJobs: [{name: node, template: {spec: {template: {spec: {containers: [{name: node}]}}}}}]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: torch}
spec: {mlPolicy: {numNodes: 1}}
