# GKE Autopilot's rules for resource requests. Edit a copy and pass it as --rules.
#
# default   is per container. A resource with no default and no ratio stays unset.
# minimum   applies to the sum of the app containers, except ephemeral-storage, which is per container.
# maximum   applies to that sum, and to each init container.
# ratio     is GiB of memory per vCPU.
# cpuStep and minimumWithoutBursting apply only where pods cannot burst.
# separated replaces figures under workload separation, extended duration or pod anti-affinity.
version: 1

generalPurpose:
  default: {cpu: 500m, memory: 2Gi, ephemeral-storage: 1Gi}
  minimum: {cpu: 50m, memory: 52Mi, ephemeral-storage: 10Mi}
  minimumWithoutBursting: {cpu: 250m, memory: 512Mi}
  maximum: {cpu: 30, memory: 110Gi, ephemeral-storage: 10Gi}
  ratio: {lowest: 1, highest: 6.5}
  cpuStep: 250m
  separated:
    minimum: {cpu: 500m, memory: 512Mi}

# By cloud.google.com/compute-class.
classes:
  Balanced:
    default: {cpu: 500m, memory: 2Gi, ephemeral-storage: 1Gi}
    minimum: {cpu: 250m, memory: 512Mi, ephemeral-storage: 10Mi}
    maximum: {cpu: 222, memory: 851Gi, ephemeral-storage: 10Gi}
    ratio: {lowest: 1, highest: 8}
    cpuStep: 250m
    separated:
      default: {cpu: 2, memory: 8Gi}
      minimum: {cpu: 1, memory: 4Gi}
    # Maximums by the start of NAME in supported-cpu-platform.cloud.google.com/NAME. The longest wins.
    cpuPlatforms:
      AMD: {cpu: 222, memory: 851Gi}
      Intel: {cpu: 126, memory: 823Gi}
      Intel_Cascade_Lake: {cpu: 80}
  Scale-Out:
    default: {cpu: 500m, memory: 2Gi, ephemeral-storage: 1Gi}
    minimum: {cpu: 250m, memory: 1Gi, ephemeral-storage: 10Mi}
    maximum: {cpu: 54, memory: 216Gi, ephemeral-storage: 10Gi}
    ratio: {lowest: 4, highest: 4}
    cpuStep: 250m
    separated:
      minimum: {cpu: 500m, memory: 2Gi}
    # Maximums by kubernetes.io/arch.
    architectures:
      arm64: {cpu: 43, memory: 172Gi}
  Performance:
    alwaysBursts: true
    minimum: {cpu: 1m, memory: 1Mi, ephemeral-storage: 10Mi}
    maximum: {ephemeral-storage: 56Ti}
    # By cloud.google.com/machine-family. They also apply to a pod that selects a series and no class.
    defaultSeries: c4
    series:
      c2: {maximum: {cpu: 58, memory: 218Gi}}
      c2d: {maximum: {cpu: 110, memory: 835Gi}}
      c3: {maximum: {cpu: 174, memory: 1345Gi}, withLocalSsd: {memory: 670Gi, ephemeral-storage: 10000Gi}}
      c3d: {maximum: {cpu: 358, memory: 2750Gi}, withLocalSsd: {memory: 1375Gi, ephemeral-storage: 10000Gi}}
      c4: {maximum: {cpu: 286, memory: 2140Gi}}
      c4a: {maximum: {cpu: 70, memory: 540Gi}}
      c4d: {maximum: {cpu: 382, memory: 2905Gi}, withLocalSsd: {ephemeral-storage: 10000Gi}}
      c4n: {maximum: {cpu: 192, memory: 1488Gi}}
      h3: {maximum: {cpu: 86, memory: 330Gi}}
      h4d: {maximum: {cpu: 192, memory: 1400Gi}}
      m4: {maximum: {cpu: 224, memory: 5952Gi}}
      n4: {maximum: {cpu: 78, memory: 600Gi}}
      n4a: {maximum: {cpu: 64, memory: 512Gi}}
      n4d: {maximum: {cpu: 94, memory: 768Gi}}
      t2a: {maximum: {cpu: 46, memory: 172Gi}}
      t2d: {maximum: {cpu: 58, memory: 218Gi}}
      z3: {maximum: {cpu: 174, memory: 1406Gi, ephemeral-storage: 34000Gi}}
      z4d: {maximum: {cpu: 382, memory: 3024Gi, ephemeral-storage: 75000Gi}}

# By cloud.google.com/gke-accelerator. Only the listed counts are allowed; each may have its own
# default, minimum and maximum. A count with no maximum of CPU or memory is not judged.
gpus:
  nvidia-b200:
    alwaysBursts: true
    default: {ephemeral-storage: 1Gi}
    counts:
      8: {maximum: {cpu: 224, memory: 3968Gi}}
  nvidia-h200-141gb:
    alwaysBursts: true
    default: {ephemeral-storage: 1Gi}
    counts:
      8: {maximum: {cpu: 224, memory: 2952Gi}}
  nvidia-h100-mega-80gb:
    alwaysBursts: true
    default: {ephemeral-storage: 1Gi}
    counts:
      8: {maximum: {cpu: 208, memory: 1872Gi}}
  nvidia-rtx-pro-6000:
    counts: {1: {}, 2: {}, 4: {}, 8: {}}
  nvidia-h100-80gb:
    alwaysBursts: true
    alwaysLocalSsd: true
    default: {ephemeral-storage: 1Gi}
    minimum: {cpu: 1m, memory: 1Mi, ephemeral-storage: 10Mi}
    counts:
      1: {}
      2: {}
      4: {}
      8: {maximum: {cpu: 206, memory: 1795Gi, ephemeral-storage: 5250Gi}}
  nvidia-a100-80gb:
    alwaysBursts: true
    alwaysLocalSsd: true
    default: {ephemeral-storage: 1Gi}
    minimum: {cpu: 9, ephemeral-storage: 10Mi}
    daemonSetAllowance: {cpu: 2, memory: 14Gi}
    counts:
      1: {maximum: {cpu: 11, memory: 148Gi, ephemeral-storage: 280Gi}}
      2: {maximum: {cpu: 22, memory: 310Gi, ephemeral-storage: 585Gi}}
      4: {maximum: {cpu: 46, memory: 632Gi, ephemeral-storage: 1220Gi}}
      8: {maximum: {cpu: 94, memory: 1264Gi, ephemeral-storage: 2540Gi}}
  nvidia-tesla-a100:
    alwaysBursts: true
    default: {ephemeral-storage: 1Gi}
    minimum: {cpu: 9, memory: 60Gi, ephemeral-storage: 10Mi}
    maximum: {ephemeral-storage: 122Gi}
    daemonSetAllowance: {cpu: 2, memory: 14Gi}
    counts:
      1: {maximum: {cpu: 11, memory: 74Gi}}
      2: {maximum: {cpu: 22, memory: 148Gi}}
      4: {maximum: {cpu: 46, memory: 310Gi}}
      8: {maximum: {cpu: 94, memory: 632Gi}}
      16: {maximum: {cpu: 94, memory: 1264Gi}}
  nvidia-l4:
    alwaysBursts: true
    default: {ephemeral-storage: 1Gi}
    minimum: {cpu: 2, memory: 7Gi, ephemeral-storage: 10Mi}
    maximum: {ephemeral-storage: 122Gi}
    daemonSetAllowance: {cpu: 2, memory: 14Gi}
    counts:
      1: {maximum: {cpu: 31, memory: 115Gi}}
      2: {maximum: {cpu: 23, memory: 83Gi}}
      4: {maximum: {cpu: 47, memory: 177Gi}}
      8: {maximum: {cpu: 95, memory: 363Gi}}
  nvidia-tesla-t4:
    alwaysBursts: true
    default: {cpu: 500m, memory: 2Gi, ephemeral-storage: 1Gi}
    minimum: {cpu: 500m, memory: 512Mi, ephemeral-storage: 10Mi}
    maximum: {ephemeral-storage: 122Gi}
    ratio: {lowest: 1, highest: 6.25}
    counts:
      1: {maximum: {cpu: 46, memory: 287.5Gi}}
      2: {maximum: {cpu: 46, memory: 287.5Gi}}
      4: {maximum: {cpu: 94, memory: 587.5Gi}}

daemonSet:
  default: {cpu: 50m, memory: 100Mi, ephemeral-storage: 100Mi}
  minimum: {cpu: 1m, memory: 2Mi, ephemeral-storage: 10Mi}
  minimumWithoutBursting: {cpu: 10m, memory: 10Mi}

# The keys of the NoSchedule taints that a GPU pod is made to tolerate.
gpuTaints: [nvidia.com/gpu]

# Selecting and tolerating a key that starts with one of these is not workload separation.
notSeparation:
  - cloud.google.com/
  - failure-domain.beta.kubernetes.io/
  - kubelet.kubernetes.io/
  - kubernetes.io/arch
  - kubernetes.io/os
  - node.kubernetes.io/
  - sandbox.gke.io/runtime
  - topology.kubernetes.io/

extendedDurationDays: 7
spotGraceSeconds: 25
