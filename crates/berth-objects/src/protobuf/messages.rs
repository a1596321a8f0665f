//! The fields that berth reads of pods and nodes, with their numbers. Kubernetes never reuses the number of a released field.
//!
//! Upstream: the `generated.proto` files of `k8s.io/api/core/v1` and `k8s.io/apimachinery`, at 1.37.

use super::field::{
    Message,
    Type::{Boolean, Integer, Quantity, RawExtension, String, Time},
    inline, map, message, messages, optional, scalar, string, strings,
};

pub fn of_kind(kind: &str) -> Option<Message> {
    match kind {
        "Pod" => Some(POD),
        "PodList" => Some(POD_LIST),
        "Node" => Some(NODE),
        "NodeList" => Some(NODE_LIST),
        "Status" => Some(STATUS),
        _ => None,
    }
}

// What all kinds share

pub const TYPE_META: Message = &[string(1, "apiVersion"), string(2, "kind")];
pub const WATCH_EVENT: Message = &[string(1, "type"), optional(2, "object", RawExtension)];
const LIST_META: Message = &[string(2, "resourceVersion"), string(3, "continue")];

const STATUS: Message = &[
    message(1, "metadata", LIST_META),
    string(2, "status"),
    string(3, "message"),
    string(4, "reason"),
    message(5, "details", &[messages(4, "causes", STATUS_CAUSE)]),
    scalar(6, "code", Integer),
];
const STATUS_CAUSE: Message = &[string(1, "reason"), string(2, "message"), string(3, "field")];

const OBJECT_META: Message = &[
    string(1, "name"),
    string(2, "generateName"),
    string(3, "namespace"),
    string(5, "uid"),
    string(6, "resourceVersion"),
    scalar(7, "generation", Integer),
    scalar(8, "creationTimestamp", Time),
    scalar(9, "deletionTimestamp", Time),
    optional(10, "deletionGracePeriodSeconds", Integer),
    map(11, "labels", String),
    map(12, "annotations", String),
    messages(13, "ownerReferences", OWNER),
    strings(14, "finalizers"),
];
const OWNER: Message = &[
    string(1, "kind"),
    string(3, "name"),
    string(4, "uid"),
    string(5, "apiVersion"),
    optional(6, "controller", Boolean),
];

const LABEL_SELECTOR: Message =
    &[map(1, "matchLabels", String), messages(2, "matchExpressions", REQUIREMENT)];
const REQUIREMENT: Message = &[string(1, "key"), string(2, "operator"), strings(3, "values")];
const RESOURCES: Message = &[map(1, "limits", Quantity), map(2, "requests", Quantity)];

// Nodes

const NODE_LIST: Message = &[message(1, "metadata", LIST_META), messages(2, "items", NODE)];
const NODE: Message =
    &[message(1, "metadata", OBJECT_META), message(2, "spec", NODE_SPEC), message(3, "status", NODE_STATUS)];
const NODE_SPEC: Message = &[scalar(4, "unschedulable", Boolean), messages(5, "taints", TAINT)];
const TAINT: Message = &[string(1, "key"), string(2, "value"), string(3, "effect")];
const NODE_STATUS: Message = &[
    map(1, "capacity", Quantity),
    map(2, "allocatable", Quantity),
    messages(8, "images", &[strings(1, "names"), scalar(2, "sizeBytes", Integer)]),
    strings(14, "declaredFeatures"),
];

// Pods

const POD_LIST: Message = &[message(1, "metadata", LIST_META), messages(2, "items", POD)];
const POD: Message =
    &[message(1, "metadata", OBJECT_META), message(2, "spec", POD_SPEC), message(3, "status", POD_STATUS)];

const POD_SPEC: Message = &[
    messages(1, "volumes", &[string(1, "name"), inline(2, VOLUME_SOURCE)]),
    messages(2, "containers", CONTAINER),
    string(3, "restartPolicy"),
    optional(4, "terminationGracePeriodSeconds", Integer),
    optional(5, "activeDeadlineSeconds", Integer),
    map(7, "nodeSelector", String),
    string(10, "nodeName"),
    scalar(11, "hostNetwork", Boolean),
    message(18, "affinity", AFFINITY),
    string(19, "schedulerName"),
    messages(20, "initContainers", CONTAINER),
    messages(22, "tolerations", TOLERATION),
    string(24, "priorityClassName"),
    optional(25, "priority", Integer),
    optional(29, "runtimeClassName", String),
    optional(31, "preemptionPolicy", String),
    map(32, "overhead", Quantity),
    messages(33, "topologySpreadConstraints", SPREAD),
    message(36, "os", &[string(1, "name")]),
    optional(37, "hostUsers", Boolean),
    messages(38, "schedulingGates", &[string(1, "name")]),
    messages(39, "resourceClaims", POD_CLAIM),
    message(40, "resources", RESOURCES),
    // Only 1.35 has this field.
    message(42, "workloadRef", &[]),
    message(43, "schedulingGroup", &[optional(1, "podGroupName", String)]),
];
const CONTAINER: Message = &[
    string(1, "name"),
    string(2, "image"),
    messages(6, "ports", PORT),
    message(8, "resources", RESOURCES),
    messages(9, "volumeMounts", &[strings(8, "bindMountOptions")]),
    optional(24, "restartPolicy", String),
    messages(25, "restartPolicyRules", &[string(1, "action")]),
];
const PORT: Message = &[
    scalar(2, "hostPort", Integer),
    optional(3, "containerPort", Integer),
    string(4, "protocol"),
    string(5, "hostIP"),
];
const TOLERATION: Message = &[
    string(1, "key"),
    string(2, "operator"),
    string(3, "value"),
    string(4, "effect"),
    optional(5, "tolerationSeconds", Integer),
];
const POD_CLAIM: Message = &[
    string(1, "name"),
    optional(3, "resourceClaimName", String),
    optional(4, "resourceClaimTemplateName", String),
];

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const AFFINITY: Message = &[
    message(1, "nodeAffinity", NODE_AFFINITY),
    message(2, "podAffinity", POD_AFFINITY),
    message(3, "podAntiAffinity", POD_AFFINITY),
];
const NODE_AFFINITY: Message = &[
    message(1, REQUIRED, &[messages(1, "nodeSelectorTerms", NODE_TERM)]),
    messages(2, PREFERRED, &[optional(1, "weight", Integer), message(2, "preference", NODE_TERM)]),
];
const NODE_TERM: Message =
    &[messages(1, "matchExpressions", REQUIREMENT), messages(2, "matchFields", REQUIREMENT)];
const POD_AFFINITY: Message = &[
    messages(1, REQUIRED, POD_TERM),
    messages(2, PREFERRED, &[optional(1, "weight", Integer), message(2, "podAffinityTerm", POD_TERM)]),
];
const POD_TERM: Message = &[
    message(1, "labelSelector", LABEL_SELECTOR),
    strings(2, "namespaces"),
    string(3, "topologyKey"),
    message(4, "namespaceSelector", LABEL_SELECTOR),
    strings(5, "matchLabelKeys"),
    strings(6, "mismatchLabelKeys"),
];
const SPREAD: Message = &[
    optional(1, "maxSkew", Integer),
    string(2, "topologyKey"),
    string(3, "whenUnsatisfiable"),
    message(4, "labelSelector", LABEL_SELECTOR),
    optional(5, "minDomains", Integer),
    optional(6, "nodeAffinityPolicy", String),
    optional(7, "nodeTaintsPolicy", String),
    strings(8, "matchLabelKeys"),
];

const VOLUME_SOURCE: Message = &[
    message(2, "emptyDir", &[string(1, "medium")]),
    message(3, "gcePersistentDisk", &[string(1, "pdName"), scalar(4, "readOnly", Boolean)]),
    message(4, "awsElasticBlockStore", &[string(1, "volumeID"), scalar(4, "readOnly", Boolean)]),
    message(8, "iscsi", &[string(2, "iqn"), scalar(6, "readOnly", Boolean)]),
    message(10, "persistentVolumeClaim", &[string(1, "claimName"), scalar(2, "readOnly", Boolean)]),
    message(11, "rbd", RBD),
    message(13, "cinder", &[string(1, "volumeID"), scalar(3, "readOnly", Boolean)]),
    message(20, "vsphereVolume", &[string(1, "volumePath")]),
    message(22, "azureDisk", &[string(2, "diskURI"), optional(5, "readOnly", Boolean)]),
    message(24, "portworxVolume", &[string(1, "volumeID"), scalar(3, "readOnly", Boolean)]),
    message(28, "csi", &[string(1, "driver"), optional(2, "readOnly", Boolean)]),
    message(29, "ephemeral", &[message(1, "volumeClaimTemplate", CLAIM_TEMPLATE)]),
    message(30, "image", &[string(1, "reference")]),
];
const RBD: Message =
    &[strings(1, "monitors"), string(2, "image"), string(4, "pool"), scalar(8, "readOnly", Boolean)];
const CLAIM_TEMPLATE: Message = &[message(1, "metadata", OBJECT_META), message(2, "spec", CLAIM_SPEC)];
const CLAIM_SPEC: Message = &[
    strings(1, "accessModes"),
    message(2, "resources", RESOURCES),
    string(3, "volumeName"),
    message(4, "selector", LABEL_SELECTOR),
    optional(5, "storageClassName", String),
    optional(6, "volumeMode", String),
    optional(9, "volumeAttributesClassName", String),
];

const POD_STATUS: Message = &[
    string(1, "phase"),
    messages(2, "conditions", CONDITION),
    string(3, "message"),
    string(4, "reason"),
    scalar(7, "startTime", Time),
    messages(8, "containerStatuses", CONTAINER_STATUS),
    messages(10, "initContainerStatuses", CONTAINER_STATUS),
    string(11, "nominatedNodeName"),
    messages(15, "resourceClaimStatuses", &[string(1, "name"), optional(2, "resourceClaimName", String)]),
    message(18, "extendedResourceClaimStatus", &[string(2, "resourceClaimName")]),
    map(19, "allocatedResources", Quantity),
    message(20, "resources", RESOURCES),
    messages(21, "nodeAllocatableResourceClaimStatuses", DEVICE_USE),
];
const CONDITION: Message = &[
    string(1, "type"),
    optional(2, "status", String),
    scalar(4, "lastTransitionTime", Time),
    string(5, "reason"),
    string(6, "message"),
];
const CONTAINER_STATUS: Message = &[
    string(1, "name"),
    message(2, "state", &[message(3, "terminated", &[scalar(6, "finishedAt", Time)])]),
    map(10, "allocatedResources", Quantity),
    message(11, "resources", RESOURCES),
];
const DEVICE_USE: Message = &[
    string(1, "resourceClaimName"),
    strings(2, "containers"),
    messages(4, "mapping", &[string(1, "name"), optional(2, "quantity", Quantity)]),
    messages(5, "overhead", DEVICE_OVERHEAD),
];
const DEVICE_OVERHEAD: Message =
    &[string(1, "name"), optional(2, "perPod", Quantity), optional(3, "perContainer", Quantity)];
