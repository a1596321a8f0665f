//! A pod's allocated claims must reach the node, and the node must have devices for the others.
//! Ports `dynamicresources/dynamicresources.go`.

mod candidates;
mod claims;
mod counts;

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use self::{
    candidates::{among, unsatisfiable},
    claims::{is_released, pod_of, usable_claim},
};
pub use self::{
    claims::bad_device,
    counts::{devices_needed, spare_devices},
};
use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{
        Key, Node, Pod,
        devices::{Consumer, DeviceId, ExtendedClaim, Request, ResourceClaim},
    },
    plugins::dra::{Demand, DeviceResult, MAX_STEPS, PendingClaim, Supplies, can_meet, search},
    policy::{Rank, pods_ahead},
    snapshot::{
        AvailableDevice, AvailableDevices, NodeId, Part, Place, PodId, PreBindStep, Reservation, Snapshot,
        Supply,
    },
    work_budget::OutOfSteps,
};

const REQUEUE_ON: ClusterEvent = ClusterEvent::DEVICES.union(ClusterEvent::NODE);
const OUT_OF_REACH: Refusal = Refusal::unresolvable("resourceclaim not available on the node", REQUEUE_ON);
const DEALLOCATING: Refusal =
    Refusal::unresolvable("resourceclaim is being deallocated", ClusterEvent::DEVICES);
const MADE_FOR_OTHERS: Refusal = Refusal::unresolvable(
    "node(s) didn't suit the claim that the pod has for its extended resources",
    REQUEUE_ON,
);
const CANNOT_ALLOCATE: &str = "cannot allocate all claims";
const ALL_TAKEN: Refusal = Refusal::resolvable(CANNOT_ALLOCATE, REQUEUE_ON.union(ClusterEvent::ROOM));
const TOO_FEW: Refusal = Refusal::unresolvable(CANNOT_ALLOCATE, REQUEUE_ON);
const TIMED_OUT: Refusal =
    Refusal::unresolvable("timed out trying to allocate devices", REQUEUE_ON.union(ClusterEvent::ROOM));

/// The lookups of verdicts on one node that are not charged to the budget, since an ordinary claim needs them.
const FREE_CHECKS: usize = 512;
/// How many pods on other nodes are offered to the planner for their devices.
const MAX_OBSTACLES: usize = 32;

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if pod.device_claims.is_empty() {
        return Ok(None);
    }
    let claims =
        PodClaims::new(pod, snapshot).map_err(|text| Refusal::because(text, ClusterEvent::DEVICES))?;
    Ok(Some(Box::new(PodClaims { needed: devices_needed(pod, snapshot), ..claims })))
}

/// A pod's claims, each once.
struct PodClaims<'a> {
    pod: &'a Pod,
    claims: Vec<&'a ResourceClaim>,
    /// The claims that have no allocation yet.
    unallocated: Vec<PendingClaim<'a>>,
    /// See [`devices_needed`].
    needed: usize,
    /// Why no node will do, until a claim is deallocated.
    bad_device: Option<Refusal>,
    /// The network-attached devices that the pods ahead will take, each with that pod's node.
    promised: OnceCell<FxHashMap<DeviceId, NodeId>>,
}

impl<'a> PodClaims<'a> {
    fn new(pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, String> {
        let mut this = Self {
            pod,
            claims: Vec::new(),
            unallocated: Vec::new(),
            needed: 0,
            bad_device: None,
            promised: OnceCell::new(),
        };
        for reference in &pod.device_claims {
            let claim = usable_claim(reference, pod, snapshot)?;
            if this.has(&claim.key) {
                continue;
            }
            this.claims.push(claim);
            if snapshot.devices.claims.allocation(claim).is_none() {
                this.unallocated.push(PendingClaim::new(claim, snapshot)?);
            }
        }
        let why = this.claims.iter().find_map(|claim| bad_device(claim, snapshot));
        Ok(Self { bad_device: why.map(|why| Refusal::because(why, ClusterEvent::DEVICES)), ..this })
    }

    fn has(&self, key: &Key) -> bool {
        self.claims.iter().any(|claim| claim.key == *key)
    }

    /// The claim for the pod's extended resources, as far as the node needs it.
    fn extended_on(&self, node: &Node) -> Option<ExtendedClaim> {
        self.pod.extended_claim().map(|extended| extended.on(node))
    }

    /// Whether a device plugin on the node meets the request.
    fn is_met_by_plugin(&self, claim: &ResourceClaim, request: &Request, node: &Node) -> bool {
        self.pod
            .extended_claim()
            .is_some_and(|it| it.claim.key == claim.key && !it.is_needed_on(&request.name, node))
    }

    /// Once the claim for its extended resources exists, the kubelet may be told of it, so the pod keeps to that.
    fn suits_extended_claim(&self, view: &NodeView) -> bool {
        let Some(extended) = self.pod.extended_claim() else { return true };
        let needed = || extended.on(view.node()).claim.requests;
        match view.snapshot.devices.claims.get(&extended.claim.key) {
            Some(claim) => claim.requests == needed(),
            None => {
                self.pod.extended_resources.iter().all(|it| it.claim_in_status.is_none())
                    || !needed().is_empty()
            }
        }
    }

    fn demands(
        &self,
        node: &Node,
        available: &AvailableDevices,
        snapshot: &Snapshot,
    ) -> Result<Vec<Demand<'a>>, Refusal> {
        let checks = available.devices.len()
            * self.unallocated.iter().map(PendingClaim::checks_per_device).sum::<usize>();
        snapshot.work_budget.spend(checks.saturating_sub(FREE_CHECKS)).map_err(|OutOfSteps| TIMED_OUT)?;
        let demands = self.unallocated.iter().map(|pending| pending.demands(available));
        let mut demands = demands
            .collect::<Result<Vec<_>, _>>()
            .map_err(|text| Refusal::because(text, REQUEUE_ON))?
            .concat();
        demands.retain(|demand| {
            !demand.alternatives.iter().any(|it| self.is_met_by_plugin(demand.claim, it.request, node))
        });
        Ok(demands)
    }

    /// Calls `then` with the pod's demands on the free devices, after those of the node's nominees.
    fn with_nominees<'b, T>(
        &self,
        own: &[Demand<'b>],
        view: &NodeView<'b>,
        available: &AvailableDevices,
        then: impl FnOnce(&mut [Demand<'b>], Supplies) -> T,
    ) -> T {
        let (snapshot, nominees) = (view.snapshot, self.nominees(view));
        let now = snapshot.devices.supply(&available.devices, |key| {
            (view.gone.is_empty() && !view.settling)
                || self.has(key)
                || !is_released(key, snapshot, view.settling, |id| view.gone.contains(&id))
        });
        let later = (!nominees.is_empty()).then(|| {
            let will_go = |id| view.gone.contains(&id) || snapshot.pod(id).leaves_by().is_some();
            snapshot.devices.supply(&available.devices, |key| {
                self.has(key)
                    || nominees.iter().any(|theirs| theirs.has(key))
                    || !is_released(key, snapshot, true, will_go)
            })
        });
        let supplies = Supplies { now: &now, later: later.as_ref().unwrap_or(&now) };
        let mut together = self.demands_of(nominees, supplies.later, view, available);
        together.extend(among(own, &now, snapshot, |it| !self.is_promised(it, view)));
        then(&mut together, supplies)
    }

    /// Whether the node has devices for the unallocated claims, and enough for its nominees too.
    fn check_devices(&self, view: &NodeView<'a>, available: &AvailableDevices) -> FilterResult {
        let (snapshot, demands) = (view.snapshot, self.demands(view.node(), available, view.snapshot)?);
        let fits =
            self.with_nominees(&demands, view, available, |all, supplies| can_meet(all, supplies, snapshot));
        if fits.map_err(|_| TIMED_OUT)? {
            // A nominee's demands may have been left out for want of steps.
            return TIMED_OUT.unless(!snapshot.work_budget.is_spent());
        }
        // Eviction can help only if the node could serve the claims with all its devices free.
        let all = snapshot.devices.supply(&available.devices, |_| false);
        Err(
            match can_meet(&among(&demands, &all, snapshot, |_| true), (&all).into(), snapshot)
                .map_err(|_| TIMED_OUT)?
            {
                true => ALL_TAKEN,
                false => unsatisfiable(&demands, available, snapshot),
            },
        )
    }

    /// The devices on a node that has passed. A `card` with that much left comes first, and then the fullest.
    fn allocate(
        &self,
        view: &NodeView<'a>,
        available: &AvailableDevices,
        card: Option<Part>,
    ) -> Option<Vec<DeviceResult<'a>>> {
        let (devices, demands) =
            (&view.snapshot.devices, self.demands(view.node(), available, view.snapshot).ok()?);
        self.with_nominees(&demands, view, available, |demands, supplies| {
            for alternative in demands.iter_mut().flat_map(|demand| &mut demand.alternatives) {
                alternative.candidates.sort_by_cached_key(|draw| {
                    let left = supplies.now.card_left(draw.device, devices);
                    (Some(left) != card, left)
                });
            }
            search(demands, supplies, &mut { MAX_STEPS }).ok()?
        })
    }

    /// Whether a pod ahead will take this network-attached device on another node.
    fn is_promised(&self, candidate: &AvailableDevice, view: &NodeView) -> bool {
        candidate.is_network_attached() && {
            let promised = self.promised.get_or_init(|| self.promised_devices(view.snapshot));
            promised.get(&candidate.id()).is_some_and(|&node| node != view.state.id)
        }
    }

    fn promised_devices(&self, snapshot: &Snapshot) -> FxHashMap<DeviceId, NodeId> {
        let mut promised = FxHashMap::default();
        for (other, state) in pods_ahead(self.pod, snapshot) {
            let Ok(mut theirs) = PodClaims::new(other, snapshot) else { continue };
            theirs.unallocated.retain(|pending| !self.has(&pending.claim.key));
            let available = snapshot.devices.inventory.available(&state.node);
            let Ok(demands) = theirs.demands(&state.node, &available, snapshot) else { continue };
            let is_leaving = |id| snapshot.pod(id).leaves_by().is_some();
            let supply = snapshot.devices.supply(&available.devices, |key| {
                theirs.has(key) || !is_released(key, snapshot, true, is_leaving)
            });
            let demands =
                among(&demands, &supply, snapshot, |candidate| !promised.contains_key(&candidate.id()));
            let mut steps = MAX_STEPS;
            let results = search(&demands, (&supply).into(), &mut steps).ok().flatten();
            _ = snapshot.work_budget.spend(MAX_STEPS - steps);
            let chosen = results.iter().flatten().flat_map(|result| &result.draws);
            promised.extend(chosen.map(|draw| (available.devices[draw.device].id(), state.id)));
        }
        promised
    }

    /// The claims of the pods that have the node, and have yet to get their devices.
    fn nominees<'b>(&self, view: &NodeView<'b>) -> Vec<PodClaims<'b>> {
        // A gang's members that wait for victims are assumed, with no devices yet, while the next one is placed.
        let residents =
            view.state.residents.iter().filter(|id| !view.gone.contains(id)).map(|&id| view.snapshot.pod(id));
        let assumed =
            residents.filter(|state| matches!(state.place, Place::Assumed(_))).map(|state| &state.pod);
        let with_claims = view.nominees().chain(assumed).filter(|nominee| !nominee.device_claims.is_empty());
        let claims = with_claims.filter_map(|nominee| PodClaims::new(nominee, view.snapshot).ok());
        claims.filter(|theirs| !theirs.unallocated.is_empty()).collect()
    }

    /// What the nominees need of the supply.
    fn demands_of<'b>(
        &self,
        nominees: Vec<PodClaims<'b>>,
        supply: &Supply,
        view: &NodeView,
        available: &AvailableDevices,
    ) -> Vec<Demand<'b>> {
        let mut reserved: Vec<Demand> = Vec::new();
        for mut theirs in nominees {
            // A shared claim is allocated once.
            theirs.unallocated.retain(|PendingClaim { claim, .. }| {
                !self.has(&claim.key) && reserved.iter().all(|demand| demand.claim.key != claim.key)
            });
            let Ok(demands) = theirs.demands(view.node(), available, view.snapshot) else { continue };
            let (before, demands) =
                (reserved.len(), among(&demands, supply, view.snapshot, |it| !self.is_promised(it, view)));
            reserved.extend(demands.into_iter().map(|demand| Demand { can_wait: true, ..demand }));
            // A nomination that cannot succeed reserves nothing.
            if matches!(can_meet(&reserved, supply.into(), view.snapshot), Ok(false)) {
                reserved.truncate(before);
            }
        }
        reserved
    }
}

/// For each node, how far up their lists of `firstAvailable` the pod's requests would get there. The first choice is worth 8.
pub fn preferences_met(pod: &Pod, nodes: &[NodeId], snapshot: &Snapshot) -> Option<Vec<i64>> {
    let claims = PodClaims::new(pod, snapshot).ok()?;
    let on_node = |&id: &NodeId| {
        let view = NodeView::new(snapshot, snapshot.node(id), Rank::of(&pod.shape));
        let results = claims
            .allocate(&view, &snapshot.devices.inventory.available(view.node()), None)
            .unwrap_or_default();
        let positions = results.iter().filter(|result| claims.has(&result.claim.key)).filter_map(|result| {
            let mut lists = result.claim.requests.iter().filter(|choices| choices.len() > 1);
            lists.find_map(|choices| choices.iter().position(|choice| choice.name == result.request.name))
        });
        positions.map(|position| 8 - position.min(8) as i64).sum()
    };
    Some(nodes.iter().map(on_node).collect())
}

impl Filter for PodClaims<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let devices = &view.snapshot.devices;
        DEALLOCATING.unless(!self.claims.iter().any(|claim| devices.claims.is_deallocating(&claim.key)))?;
        self.bad_device.clone().map_or(Ok(()), Err)?;
        MADE_FOR_OTHERS.unless(self.suits_extended_claim(view))?;
        let mut allocations = self.claims.iter().filter_map(|claim| devices.claims.allocation(claim));
        OUT_OF_REACH.unless(allocations.all(|allocation| allocation.reaches(view.node())))?;
        if self.unallocated.is_empty() {
            return Ok(());
        }
        self.check_devices(view, &devices.inventory.available(view.node()))
    }

    fn check_quickly(&self, view: &NodeView) -> FilterResult {
        if let Some(devices) = view.state.devices {
            TOO_FEW.unless(devices.all >= self.needed)?;
            ALL_TAKEN.unless(devices.free >= self.needed)?;
        }
        self.check(view)
    }

    /// The pods that have the network-attached devices which would suit, the cheapest first.
    fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let (snapshot, devices) = (view.snapshot, &view.snapshot.devices);
        if !devices.inventory.has_network_attached() {
            return Vec::new();
        }
        let available = devices.inventory.available(view.node());
        let demands = self.demands(view.node(), &available, snapshot).unwrap_or_default();
        let suitable = demands.iter().flat_map(|demand| &demand.alternatives).flat_map(|it| &it.candidates);
        let shared =
            suitable.map(|draw| &available.devices[draw.device]).filter(|it| it.is_network_attached());
        let claims = shared
            .flat_map(|it| devices.claims.holders(&it.id()))
            .filter_map(|holder| devices.claims.get(&holder.claim));
        let consumers = claims.flat_map(|claim| devices.claims.consumers(claim).map(move |it| (claim, it)));
        let mut pods: Vec<_> = consumers.filter_map(|(claim, it)| pod_of(it, &claim.key, snapshot)).collect();
        super::obstacles::sort_cheapest_first(&mut pods, snapshot);
        pods.dedup();
        pods.truncate(MAX_OBSTACLES);
        pods
    }

    fn steps(&self, view: &NodeView, card: Option<Part>) -> Vec<PreBindStep> {
        let (pod, devices) = (self.pod, &view.snapshot.devices);
        let available = devices.inventory.available(view.node());
        let results = self.allocate(view, &available, card);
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
        let (needed, needless): (Vec<_>, Vec<_>) =
            self.extended_on(view.node()).into_iter().partition(|it| !it.mappings.is_empty());
        let claims = self.claims.iter().filter(|claim| needless.iter().all(|it| it.claim.key != claim.key));
        let creation = needed
            .into_iter()
            .filter_map(|it| Some(PreBindStep::ExtendedClaim(view.snapshot.pod_id(&pod.key)?, it.into())));
        claims.map(reservation).map(PreBindStep::Devices).chain(creation).collect()
    }
}
