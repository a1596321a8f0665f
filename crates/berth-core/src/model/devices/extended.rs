//! Extended resources that a DeviceClass serves (KEP-5004). On a node with no device plugin for such a resource, the
//! scheduler makes a ResourceClaim for the pod, and tells the kubelet in the pod's status which container gets what.

use std::collections::BTreeMap;

use super::{Class, Request, ResourceClaim};
use crate::model::{Key, Name, Node, Pod};

/// Every class also serves this followed by its own name.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// The extended resources that a pod without a node requests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExtendedResources {
    pub requests: Vec<ExtendedRequest>,
    /// The claim in its `status.extendedResourceClaimStatus`.
    pub claim_in_status: Option<Name>,
}

/// What one container requests of one extended resource.
#[derive(Clone, Debug, PartialEq)]
pub struct ExtendedRequest {
    pub container: Name,
    pub resource: Name,
    pub count: usize,
    /// The claim's request that meets it. An init container may share that of a later container.
    pub request: Name,
}

/// The claim that berth would make for a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ExtendedClaim {
    /// It has no UID, since it is yet to be created.
    pub claim: ResourceClaim,
    pub mappings: Vec<ExtendedRequest>,
}

/// Each extended resource that these classes serve, with its class. Of two that name one resource, the newer serves it.
pub fn served_resources(classes: &BTreeMap<Name, Class>) -> BTreeMap<Name, Name> {
    let mut oldest_first: Vec<_> = classes.iter().rev().collect();
    oldest_first.sort_by_key(|(_, class)| class.created);
    let of_class = |(name, class): (&Name, &Class)| {
        let resources = [Some(format!("{IMPLICIT_PREFIX}{name}").into()), class.extended_resource.clone()];
        resources.into_iter().flatten().map(|resource| (resource, name.clone())).collect::<Vec<_>>()
    };
    oldest_first.into_iter().flat_map(of_class).collect()
}

impl ExtendedClaim {
    /// `None` if the pod requests none of the `served` resources.
    pub fn of(pod: &Pod, served: &BTreeMap<Name, Name>) -> Option<Self> {
        let (mut mappings, mut requests) = (Vec::new(), Vec::<Vec<Request>>::new());
        for mapping in &pod.extended_resources.as_ref()?.requests {
            let Some(class) = served.get(&mapping.resource).cloned() else { continue };
            if requests.iter().all(|known| known[0].name != mapping.request) {
                let (name, count) = (mapping.request.clone(), Some(mapping.count));
                requests.push(vec![Request { name, class, count, ..Request::default() }]);
            }
            mappings.push(mapping.clone());
        }
        (!mappings.is_empty()).then(|| {
            let owner = Some(pod.uid.clone());
            Self {
                claim: ResourceClaim { key: key_for(pod), owner, requests, ..Default::default() },
                mappings,
            }
        })
    }

    /// Whether the claim has to meet this request on the node, since no device plugin does.
    pub fn is_needed_on(&self, request: &str, node: &Node) -> bool {
        self.mappings.iter().any(|it| it.request == request && node.allocatable.get(&it.resource) == 0)
    }

    /// The part of it that is needed on the node.
    pub fn on(&self, node: &Node) -> Self {
        let mut part = self.clone();
        part.claim.requests.retain(|choices| self.is_needed_on(&choices[0].name, node));
        part.mappings.retain(|mapping| self.is_needed_on(&mapping.request, node));
        part
    }
}

/// The name is the same in every attempt, so a create that is repeated or late makes no second claim.
fn key_for(pod: &Pod) -> Key {
    let stem: String = pod.key.name.chars().take(180).collect();
    let suffix: String = pod.uid.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    let name = format!("{}-extended-resources-{suffix}", stem.trim_end_matches('.'));
    Key::new(pod.key.namespace.clone(), name.trim_end_matches('-').to_lowercase())
}
