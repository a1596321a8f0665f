//! A pod's allocated claims must reach the node, and the node must have devices for the others.
//! Ports `dynamicresources/dynamicresources.go`.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{
        Key, Kind, Pod,
        devices::{Consumer, PodClaim, ResourceClaim},
    },
    plugins::dra::{Demand, DeviceResult, OutOfSteps, PendingClaim, search},
    snapshot::{AvailableDevice, AvailableDevices, Place, PodId, PreBindStep, Reservation, Snapshot},
};

const REQUEUE_ON: ClusterEvent = ClusterEvent::DEVICES.union(ClusterEvent::NODE);
const OUT_OF_REACH: Refusal = Refusal::unresolvable("resourceclaim not available on the node", REQUEUE_ON);
const DEALLOCATING: Refusal =
    Refusal::unresolvable("resourceclaim is being deallocated", ClusterEvent::DEVICES);
const CANNOT_ALLOCATE: &str = "cannot allocate all claims";
const TIMED_OUT: Refusal =
    Refusal::unresolvable("timed out trying to allocate devices", REQUEUE_ON.union(ClusterEvent::ROOM));

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if pod.device_claims.is_empty() {
        return Ok(None);
    }
    let claims =
        PodClaims::new(pod, snapshot).map_err(|text| Refusal::because(text, ClusterEvent::DEVICES))?;
    Ok(Some(Box::new(claims)))
}

/// A pod's claims, each once.
struct PodClaims<'a> {
    pod: &'a Pod,
    claims: Vec<&'a ResourceClaim>,
    /// The claims that have no allocation yet.
    unallocated: Vec<PendingClaim<'a>>,
}

impl<'a> PodClaims<'a> {
    fn new(pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, String> {
        let mut this = Self { pod, claims: Vec::new(), unallocated: Vec::new() };
        for reference in &pod.device_claims {
            let claim = usable_claim(reference, pod, snapshot)?;
            if this.has(&claim.key) {
                continue;
            }
            this.claims.push(claim);
            if snapshot.devices.claims.allocation(claim).is_none() {
                this.unallocated.push(PendingClaim::new(claim, &snapshot.devices)?);
            }
        }
        Ok(this)
    }

    fn has(&self, key: &Key) -> bool {
        self.claims.iter().any(|claim| claim.key == *key)
    }

    fn demands(&self, available: &AvailableDevices) -> Result<Vec<Demand<'a>>, String> {
        let demands = self.unallocated.iter().map(|pending| pending.demands(available));
        Ok(demands.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Finds devices for the unallocated claims, leaving enough for the node's nominees.
    fn allocate(
        &self,
        view: &NodeView<'a>,
        available: &'a AvailableDevices,
    ) -> Result<Vec<DeviceResult<'a>>, Refusal> {
        let demands = self.demands(available).map_err(|text| Refusal::because(text, REQUEUE_ON))?;
        let mut together = self.nominees_demands(view, available);
        together.extend(among(&demands, available, |candidate| self.is_free(candidate, view)));
        if let Some(results) = search(&together, &available.devices).map_err(|OutOfSteps| TIMED_OUT)? {
            return Ok(results);
        }
        // Eviction can help only if the node could serve the claims with all its devices free.
        match search(&among(&demands, available, |_| true), &available.devices) {
            Ok(Some(_)) => Err(Refusal::resolvable(CANNOT_ALLOCATE, REQUEUE_ON | ClusterEvent::ROOM)),
            Err(OutOfSteps) => Err(TIMED_OUT),
            Ok(None) => Err(unsatisfiable(&demands, available)),
        }
    }

    /// What the nominees need, out of the devices that are free once the leaving pods have gone.
    fn nominees_demands<'b>(&self, view: &NodeView<'b>, available: &'b AvailableDevices) -> Vec<Demand<'b>> {
        let mut reserved: Vec<Demand> = Vec::new();
        // A gang's members that wait for victims are assumed, with no devices yet, while the next one is placed.
        let residents =
            view.state.residents.iter().filter(|id| !view.gone.contains(id)).map(|&id| view.snapshot.pod(id));
        let assumed =
            residents.filter(|state| matches!(state.place, Place::Assumed(_))).map(|state| &state.pod);
        for nominee in view.nominees().chain(assumed).filter(|nominee| !nominee.device_claims.is_empty()) {
            let Ok(mut theirs) = PodClaims::new(nominee, view.snapshot) else { continue };
            // A shared claim is allocated once.
            theirs.unallocated.retain(|PendingClaim { claim, .. }| {
                !self.has(&claim.key) && reserved.iter().all(|demand| demand.claim.key != claim.key)
            });
            if theirs.unallocated.is_empty() {
                continue;
            }
            let Ok(demands) = theirs.demands(available) else { continue };
            let leaving =
                view.state.residents.iter().filter(|&&id| view.snapshot.pod(id).leaves_by().is_some());
            let gone: Vec<PodId> = leaving.chain(view.gone).copied().collect();
            let later = NodeView { settling: true, ..view.without(&gone) };
            let before = reserved.len();
            reserved.extend(among(&demands, available, |candidate| theirs.is_free(candidate, &later)));
            // A nomination that cannot succeed reserves nothing.
            if matches!(search(&reserved, &available.devices), Ok(None)) {
                reserved.truncate(before);
            }
        }
        reserved
    }

    fn is_free(&self, candidate: &AvailableDevice, view: &NodeView) -> bool {
        let holders = view.snapshot.devices.claims.holders(&candidate.id());
        holders.iter().all(|key| !self.has(key) && is_released(key, view))
    }
}

impl Filter for PodClaims<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let devices = &view.snapshot.devices;
        DEALLOCATING.unless(!self.claims.iter().any(|claim| devices.claims.is_deallocating(&claim.key)))?;
        let mut allocations = self.claims.iter().filter_map(|claim| devices.claims.allocation(claim));
        OUT_OF_REACH.unless(allocations.all(|allocation| allocation.reaches(view.node())))?;
        if self.unallocated.is_empty() {
            return Ok(());
        }
        self.allocate(view, &devices.inventory.available(view.node())).map(drop)
    }

    fn steps(&self, view: &NodeView) -> Vec<PreBindStep> {
        let (pod, devices) = (self.pod, &view.snapshot.devices);
        let available = devices.inventory.available(view.node());
        let results = self.allocate(view, &available).ok();
        let reservation = |claim: &&ResourceClaim| Reservation {
            claim: claim.key.clone(),
            claim_uid: claim.uid.clone(),
            consumer: Consumer { resource: "pods".into(), name: pod.key.name.clone(), uid: pod.uid.clone() },
            allocation: match self.unallocated.iter().find(|pending| pending.claim.key == claim.key) {
                Some(pending) => results
                    .as_ref()
                    .map(|results| pending.allocation(results, &available.devices, view.node()).into()),
                // Pods that share a claim share its first allocation, and any of them may write it.
                None => devices.claims.allocation(claim).filter(|_| claim.allocation.is_none()).cloned(),
            },
        };
        self.claims.iter().map(reservation).map(PreBindStep::Devices).collect()
    }
}

fn usable_claim<'a>(
    reference: &PodClaim,
    pod: &Pod,
    snapshot: &'a Snapshot,
) -> Result<&'a ResourceClaim, String> {
    if !snapshot.is_served(Kind::ResourceClaim) {
        return Err("spec.resourceClaims needs the API resource.k8s.io/v1, which this cluster lacks".into());
    }
    let name = match reference {
        PodClaim::Named(name) | PodClaim::Generated(name) => name,
        PodClaim::Awaited(entry) => {
            return Err(format!("pod \"{}\": ResourceClaim not created yet for {entry}", pod.key));
        }
    };
    let (claims, key) = (&snapshot.devices.claims, Key::new(pod.key.namespace.clone(), name.clone()));
    let claim = claims.get(&key).ok_or_else(|| format!("could not find ResourceClaim \"{key}\""))?;
    let others = claims.consumers(claim).filter(|consumer| consumer.uid != pod.uid);
    let limit = ResourceClaim::MAX_CONSUMERS;
    Err(match &claim.problem {
        Some(problem) => format!("resourceclaim \"{name}\" {problem}"),
        None if claim.deleting => format!("resourceclaim \"{name}\" is being deleted"),
        None if matches!(reference, PodClaim::Generated(_)) && claim.owner.as_ref() != Some(&pod.uid) => {
            format!("ResourceClaim {key} was not created for pod {} (pod is not owner)", pod.key)
        }
        None if others.count() >= limit => {
            format!("resourceclaim \"{name}\" is in use by {limit} consumers, which is the limit")
        }
        None => return Ok(claim),
    })
}

/// Whether Kubernetes will deallocate the claim once the pods in `view.gone` have left.
fn is_released(key: &Key, view: &NodeView) -> bool {
    if view.gone.is_empty() && !view.settling {
        return false;
    }
    let (snapshot, claims) = (view.snapshot, &view.snapshot.devices.claims);
    let Some(claim) = claims.get(key).filter(|claim| claim.protected || claim.allocation.is_none()) else {
        return false;
    };
    let mut some_go = false;
    for consumer in claims.consumers(claim) {
        let id = snapshot.pod_id(&Key::new(key.namespace.clone(), consumer.name.clone()));
        match id.filter(|&id| snapshot.pod(id).pod.uid == consumer.uid) {
            _ if consumer.resource != "pods" => return false,
            Some(id) if view.gone.contains(&id) => some_go = true,
            Some(_) => return false,
            None => some_go |= view.settling,
        }
    }
    some_go
}

/// The demands, with only the candidates that berth can allocate and that pass the test.
fn among<'a>(
    demands: &[Demand<'a>],
    available: &AvailableDevices,
    test: impl Fn(&AvailableDevice) -> bool,
) -> Vec<Demand<'a>> {
    let is_usable = |candidate: &AvailableDevice| candidate.device.unsupported.is_none() && test(candidate);
    let mut demands = demands.to_vec();
    for alternative in demands.iter_mut().flat_map(|demand| &mut demand.alternatives) {
        alternative.candidates.retain(|&index| is_usable(&available.devices[index]));
    }
    demands
}

/// The refusal for a node that could never meet the demands. It names any unsupported feature of a matching device.
fn unsatisfiable(demands: &[Demand], available: &AvailableDevices) -> Refusal {
    let mut candidates = demands.iter().flat_map(|demand| &demand.alternatives).flat_map(|it| &it.candidates);
    match candidates.find_map(|&index| available.devices[index].device.unsupported) {
        Some(feature) => {
            Refusal::because(format!("{CANNOT_ALLOCATE} (berth does not support {feature})"), REQUEUE_ON)
        }
        None => Refusal::unresolvable(CANNOT_ALLOCATE, REQUEUE_ON),
    }
}
