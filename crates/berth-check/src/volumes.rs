//! Whether a pod's PersistentVolumeClaims have, or can get, volumes that a node reaches.

use serde_json::Value;

use crate::{CheckResult, Invariant::BindFits, World, node_rules, quantity, raw, selector, storage};

const ZONE_LABELS: [(&str, &str); 2] = [
    ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
];

impl World {
    /// The claims of the pod that exist.
    pub(crate) fn volume_claims<'a>(&'a self, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
        storage::claim_names(pod)
            .filter_map(|(name, _)| self.find(storage::CLAIM, raw::namespace(pod), &name))
    }

    pub fn awaits_volume(&self, pod: &Value) -> bool {
        self.volume_claims(pod).any(|claim| !storage::is_bound(claim))
    }

    /// Checks that a volume for the claim can be made for the node, beside those that are being made already.
    pub fn check_provisioning(&self, namespace: &str, name: &str, node: &str) -> CheckResult {
        let Some((claim, node)) = self.find(storage::CLAIM, namespace, name).zip(self.node(node)) else {
            return Ok(());
        };
        match self.class_of(claim) {
            Some(class) if !can_provision(self, class, claim, node, &[]) => {
                BindFits.broken(claim, format!("is sent to {}, which has no room for it", raw::name(node)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn volume_of(&self, claim: &Value) -> Option<&Value> {
        self.find(storage::VOLUME, "", storage::volume_name(claim)?)
    }

    pub(crate) fn class_of(&self, claim: &Value) -> Option<&Value> {
        self.find("StorageClass", "", storage::class_name(claim))
    }
}

pub(crate) fn obstacle(world: &World, pod: &Value, node: &Value) -> Option<String> {
    let mut unbound = Vec::new();
    for (name, source) in storage::claim_names(pod) {
        let is_ephemeral = source.get("ephemeral").is_some();
        let claim = world.find(storage::CLAIM, raw::namespace(pod), &name).filter(|claim| {
            raw::deletion_time(claim).is_none()
                && claim["status"]["phase"] != "Lost"
                && (!is_ephemeral || raw::controller(claim)["uid"] == raw::uid(pod))
        });
        let Some(claim) = claim else { return Some(format!("has no usable claim {name}")) };
        let is_near = |volume| reaches(node, volume) && (is_ephemeral || shares_zone(node, volume));
        if storage::is_bound(claim) && !world.volume_of(claim).is_some_and(is_near) {
            return Some(format!("cannot reach the volume of {name}"));
        }
        if !storage::is_bound(claim) && !unbound.contains(&claim) {
            unbound.push(claim);
        }
    }
    unbound.sort_by_key(|claim| storage::size(claim));
    let mut taken = Vec::new();
    let claim = unbound.into_iter().find(|claim| !can_bind(world, claim, node, &mut taken))?;
    Some(format!("can get no volume for {}", raw::name(claim)))
}

/// `taken` holds the volumes that the pod's smaller claims get, and those of the claims that get a new one.
fn can_bind<'a>(world: &'a World, claim: &'a Value, node: &Value, taken: &mut Vec<&'a Value>) -> bool {
    let Some(class) = world.class_of(claim).filter(|class| storage::waits_for_pod(class)) else {
        return false;
    };
    if storage::volume_name(claim).is_some() {
        return false;
    }
    if let Some(selected) = storage::selected_node(claim) {
        return selected == raw::name(node) && can_provision(world, class, claim, node, &[]);
    }
    let volumes = || world.all(storage::VOLUME).filter(|volume| !taken.contains(volume));
    let volume = match volumes().find(|volume| is_reserved_for(volume, claim)) {
        Some(reserved) => Some(reserved).filter(|volume| reaches(node, volume)),
        None => (volumes().filter(|volume| is_free_for(volume, claim) && reaches(node, volume)))
            .min_by_key(|volume| storage::size(volume)),
    };
    let succeeds = volume.is_some() || can_provision(world, class, claim, node, taken);
    taken.push(volume.unwrap_or(claim));
    succeeds
}

/// What every volume must meet, even one that is reserved for the claim.
fn suits(volume: &Value, claim: &Value) -> bool {
    let same = |field, default| {
        raw::text_or(&volume["spec"][field], default) == raw::text_or(&claim["spec"][field], default)
    };
    storage::class_name(volume) == storage::class_name(claim)
        && storage::size(volume) >= storage::size(claim)
        && same("volumeMode", "Filesystem")
        && same("volumeAttributesClassName", "")
        && raw::deletion_time(volume).is_none()
}

fn is_reserved_for(volume: &Value, claim: &Value) -> bool {
    let holder = &volume["spec"]["claimRef"];
    (holder["namespace"] == raw::namespace(claim) && holder["name"] == raw::name(claim))
        && ["", raw::uid(claim)].contains(&raw::text(&holder["uid"]))
        && suits(volume, claim)
}

fn is_free_for(volume: &Value, claim: &Value) -> bool {
    let (offered, wanted) = (&volume["spec"], &claim["spec"]);
    offered["claimRef"].is_null()
        && volume["status"]["phase"] == "Available"
        && suits(volume, claim)
        && (wanted["selector"].is_null() || selector::matches(&wanted["selector"], raw::labels(volume)))
        && raw::items(&wanted["accessModes"])
            .iter()
            .all(|it| raw::items(&offered["accessModes"]).contains(it))
}

/// `earlier` has the pod's claims that get a new volume before this one.
fn can_provision(world: &World, class: &Value, claim: &Value, node: &Value, earlier: &[&Value]) -> bool {
    let Some(provisioner) = storage::provisioner(class) else { return false };
    let topologies = raw::items(&class["allowedTopologies"]);
    let allows = |term: &Value| {
        let expressions = raw::items(&term["matchLabelExpressions"]);
        let holds =
            |it: &Value| raw::items(&it["values"]).contains(&raw::labels(node)[raw::text(&it["key"])]);
        !expressions.is_empty() && expressions.iter().all(holds)
    };
    let is_metered =
        world.find("CSIDriver", "", provisioner).is_some_and(|it| it["spec"]["storageCapacity"] == true);
    let has_room = |capacity: &Value| {
        let most = capacity.get("maximumVolumeSize").unwrap_or(&capacity["capacity"]);
        let serves = |node: &Value| selector::matches(&capacity["nodeTopology"], raw::labels(node));
        let is_ahead = |other: &&Value| {
            let is_being_made =
                storage::selected_node(other).and_then(|name| world.node(name)).is_some_and(serves);
            storage::class_name(other) == raw::name(class)
                && storage::volume_name(other).is_none()
                && (is_being_made || earlier.contains(other))
        };
        let ahead: i128 = world.all(storage::CLAIM).filter(is_ahead).map(storage::size).sum();
        let is_shared = ahead > 0 && storage::selected_node(claim).is_none();
        capacity["storageClassName"] == raw::name(class)
            && serves(node)
            && !(is_shared
                && quantity::nanos(&capacity["capacity"])
                    .is_some_and(|all| ahead + storage::size(claim) > all))
            && quantity::nanos(most) >= Some(storage::size(claim))
    };
    (topologies.is_empty() || topologies.iter().any(allows))
        && (!is_metered || world.all("CSIStorageCapacity").any(has_room))
}

fn reaches(node: &Value, volume: &Value) -> bool {
    node_rules::selects(&volume["spec"]["nodeAffinity"]["required"], node)
}

fn shares_zone(node: &Value, volume: &Value) -> bool {
    let label = |key| raw::labels(node)[key].as_str();
    let allows = |key: &str, value: Option<&str>| {
        raw::labels(volume)[key].as_str().is_none_or(|list| list.split("__").any(|it| Some(it) == value))
    };
    ZONE_LABELS.iter().all(|&(key, beta)| label(key).or(label(beta)).is_none())
        || ZONE_LABELS
            .iter()
            .all(|&(key, beta)| allows(key, label(key)) && allows(beta, label(beta).or(label(key))))
}
