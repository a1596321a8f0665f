# Objects are named after the release. The plain manifests are the release `berth` in `berth-system`.

image:
  repository: berth
  # Empty for the chart's appVersion.
  tag: ""
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 200m, memory: 256Mi}

# Where berth's own pods run, the webhook's and the gateway's too.
nodeSelector: {kubernetes.io/os: linux}
tolerations: []

# Gives the profiles NAME and NAME-autopilot, and the Lease NAME. Empty for `berth`.
schedulerName: ""
# The nodes that berth places pods on (--node-selector), such as `pool in (a100, l4)`. Empty for all.
poolSelector: ""
# Treat JobSets, LeaderWorkerSets, PyTorchJobs and RayClusters as gangs. If it is not set, a new
# installation does, and an upgrade keeps what it has.
deriveGangs: null
# The configuration file, without apiVersion and kind. Its profiles take the place of schedulerName, and
# the first one names the Lease.
config: {}
# More files beside it, by name, such as the one that requestRules.rules names.
files: {}
# More flags for `berth run`, such as --log-format=json.
extraArgs: []

webhook:
  enabled: false
  # Take the certificate from cert-manager. Otherwise the webhook makes its own.
  certManager: false
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# The proxy that scales Deployments on their requests. Enable it in only one release of a cluster.
gateway:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 200m, memory: 128Mi}
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  # How long a pod that is stopping has to finish its requests. The grace period follows it.
  drainSeconds: 300
  # The keys under `gateway:` in the configuration file, such as `stable-window: 2m`.
  config: {}

# The examples urgent, batch and filler.
priorityClasses:
  enabled: false

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  # For a Prometheus that selects ServiceMonitors by label.
  labels: {}
