# The scheduler and the webhook both read this file. The Lease is named after the first profile: if you
# rename that, change resourceNames in ../rbac.yaml too.
apiVersion: berth.dev/v1
kind: Configuration
# JobSets, LeaderWorkerSets, PyTorchJobs and RayClusters are gangs, with no PodGroup.
deriveGangs: true
profiles:
  - schedulerName: berth
  - schedulerName: berth-autopilot
    requestRules: {}
