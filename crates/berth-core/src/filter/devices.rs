//! A pod's allocated claims must reach the node, and the node must have devices for the others.

use super::{Filter, Prepared, Refusal, Site, Verdict, Wake};
use crate::{
    devices::{
        Claim, Consumer, Demand, Offer, Offers, Order, OutOfSteps, Pick, PodClaim, Reservation, search,
    },
    model::{Key, Kind, Pod},
    need::Need,
    snapshot::{PodId, Snapshot},
};

const WAKE: Wake = Wake::DEVICES.union(Wake::NODE);
const OUT_OF_REACH: Refusal = Refusal::incurable("resourceclaim not available on the node", WAKE);
const DEALLOCATING: Refusal = Refusal::incurable("resourceclaim is being deallocated", Wake::DEVICES);
const CANNOT_ALLOCATE: &str = "cannot allocate all claims";
const TIMED_OUT: Refusal = Refusal::incurable("timed out trying to allocate devices", WAKE.union(Wake::ROOM));

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if pod.device_claims.is_empty() {
        return Ok(None);
    }
    let wanted = Wanted::new(pod, snapshot).map_err(|text| Refusal::because(text, Wake::DEVICES))?;
    Ok(Some(Box::new(wanted)))
}

/// A pod's claims, each once.
struct Wanted<'a> {
    pod: &'a Pod,
    claims: Vec<&'a Claim>,
    /// For those that have no allocation.
    orders: Vec<Order<'a>>,
}

impl<'a> Wanted<'a> {
    fn new(pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, String> {
        let mut wanted = Self { pod, claims: Vec::new(), orders: Vec::new() };
        for reference in &pod.device_claims {
            let claim = usable_claim(reference, pod, snapshot)?;
            if wanted.has(&claim.key) {
                continue;
            }
            wanted.claims.push(claim);
            if snapshot.devices.claims.allocation(claim).is_none() {
                wanted.orders.push(Order::new(claim, &snapshot.devices)?);
            }
        }
        Ok(wanted)
    }

    fn has(&self, key: &Key) -> bool {
        self.claims.iter().any(|claim| claim.key == *key)
    }

    fn demands(&self, offers: &Offers) -> Result<Vec<Demand<'a>>, String> {
        let demands = self.orders.iter().map(|order| order.demands(offers));
        Ok(demands.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Devices for the orders, which leave enough for the site's nominees.
    fn pick<'b>(&self, site: &Site<'b>, offers: &'b Offers) -> Result<Vec<Pick<'b>>, Refusal>
    where
        'a: 'b,
    {
        let demands = self.demands(offers).map_err(|text| Refusal::because(text, WAKE))?;
        let mut together = self.nominees_demands(site, offers);
        together.extend(among(&demands, offers, |offer| self.is_free(offer, site)));
        if let Some(picks) = search(&together, &offers.devices).map_err(|OutOfSteps| TIMED_OUT)? {
            return Ok(picks);
        }
        // Eviction can help only if the node could serve the claims with all its devices free.
        match search(&among(&demands, offers, |_| true), &offers.devices) {
            Ok(Some(_)) => Err(Refusal::curable(CANNOT_ALLOCATE, WAKE | Wake::ROOM)),
            Err(OutOfSteps) => Err(TIMED_OUT),
            Ok(None) => Err(hopeless(&demands, offers)),
        }
    }

    /// What the nominees need, out of the devices that are free once the leaving pods have gone.
    fn nominees_demands<'b>(&self, site: &Site<'b>, offers: &'b Offers) -> Vec<Demand<'b>> {
        let mut held: Vec<Demand> = Vec::new();
        for nominee in site.nominees().filter(|nominee| !nominee.device_claims.is_empty()) {
            let Ok(mut theirs) = Wanted::new(nominee, site.snapshot) else { continue };
            // A shared claim is allocated once.
            theirs.orders.retain(|Order { claim, .. }| {
                !self.has(&claim.key) && held.iter().all(|demand| demand.claim.key != claim.key)
            });
            let Ok(demands) = theirs.demands(offers) else { continue };
            let leaving =
                site.state.residents.iter().filter(|&&id| site.snapshot.pod(id).leaves_by().is_some());
            let gone: Vec<PodId> = leaving.chain(site.gone).copied().collect();
            let later = Site { settling: true, ..site.without(&gone) };
            let before = held.len();
            held.extend(among(&demands, offers, |offer| theirs.is_free(offer, &later)));
            // A nomination that cannot succeed holds nothing.
            if matches!(search(&held, &offers.devices), Ok(None)) {
                held.truncate(before);
            }
        }
        held
    }

    fn is_free(&self, offer: &Offer, site: &Site) -> bool {
        let holders = site.snapshot.devices.claims.holders(&offer.id());
        holders.iter().all(|key| !self.has(key) && is_released(key, site))
    }
}

impl Filter for Wanted<'_> {
    fn check(&self, site: &Site) -> Verdict {
        let devices = &site.snapshot.devices;
        DEALLOCATING.unless(!self.claims.iter().any(|claim| devices.claims.is_deallocating(&claim.key)))?;
        let mut allocations = self.claims.iter().filter_map(|claim| devices.claims.allocation(claim));
        OUT_OF_REACH.unless(allocations.all(|allocation| allocation.reaches(site.node())))?;
        if self.orders.is_empty() {
            return Ok(());
        }
        self.pick(site, &devices.inventory.offers(site.node())).map(drop)
    }

    fn needs(&self, site: &Site) -> Vec<Need> {
        let (pod, devices) = (self.pod, &site.snapshot.devices);
        let offers = devices.inventory.offers(site.node());
        let picks = self.pick(site, &offers).ok();
        let reservation = |claim: &&Claim| Reservation {
            claim: claim.key.clone(),
            claim_uid: claim.uid.clone(),
            consumer: Consumer { resource: "pods".into(), name: pod.key.name.clone(), uid: pod.uid.clone() },
            allocation: match self.orders.iter().find(|order| order.claim.key == claim.key) {
                Some(order) => {
                    picks.as_ref().map(|picks| order.allocation(picks, &offers.devices, site.node()).into())
                }
                // Pods that share a claim share its first allocation, and any of them may write it.
                None => devices.claims.allocation(claim).filter(|_| claim.allocation.is_none()).cloned(),
            },
        };
        self.claims.iter().map(reservation).map(Need::Devices).collect()
    }
}

fn usable_claim<'a>(reference: &PodClaim, pod: &Pod, snapshot: &'a Snapshot) -> Result<&'a Claim, String> {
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
    Err(match &claim.problem {
        Some(problem) => format!("resourceclaim \"{name}\" {problem}"),
        None if claim.deleting => format!("resourceclaim \"{name}\" is being deleted"),
        None if matches!(reference, PodClaim::Generated(_)) && claim.owner.as_ref() != Some(&pod.uid) => {
            format!("ResourceClaim {key} was not created for pod {} (pod is not owner)", pod.key)
        }
        None if others.count() >= Claim::MAX_CONSUMERS => {
            format!(
                "resourceclaim \"{name}\" is in use by {} consumers, which is the limit",
                Claim::MAX_CONSUMERS
            )
        }
        None => return Ok(claim),
    })
}

/// Whether Kubernetes will deallocate the claim once the site's supposed victims have gone.
fn is_released(key: &Key, site: &Site) -> bool {
    if site.gone.is_empty() && !site.settling {
        return false;
    }
    let (snapshot, claims) = (site.snapshot, &site.snapshot.devices.claims);
    let Some(claim) = claims.get(key).filter(|claim| claim.protected || claim.allocation.is_none()) else {
        return false;
    };
    let mut some_go = false;
    for consumer in claims.consumers(claim) {
        let id = snapshot.pod_id(&Key::new(key.namespace.clone(), consumer.name.clone()));
        match id.filter(|&id| snapshot.pod(id).pod.uid == consumer.uid) {
            _ if consumer.resource != "pods" => return false,
            Some(id) if site.gone.contains(&id) => some_go = true,
            Some(_) => return false,
            None => some_go |= site.settling,
        }
    }
    some_go
}

/// The demands, with only the candidates that berth can allocate and that pass the test.
fn among<'a>(demands: &[Demand<'a>], offers: &Offers, test: impl Fn(&Offer) -> bool) -> Vec<Demand<'a>> {
    let mut demands = demands.to_vec();
    for alternative in demands.iter_mut().flat_map(|demand| &mut demand.alternatives) {
        let offer = |&index: &usize| &offers.devices[index];
        alternative
            .candidates
            .retain(|index| offer(index).device.unsupported.is_none() && test(offer(index)));
    }
    demands
}

/// Names the feature, if a device that would do is left unused for it.
fn hopeless(demands: &[Demand], offers: &Offers) -> Refusal {
    let mut candidates = demands.iter().flat_map(|demand| &demand.alternatives).flat_map(|it| &it.candidates);
    match candidates.find_map(|&index| offers.devices[index].device.unsupported) {
        Some(feature) => {
            Refusal::because(format!("{CANNOT_ALLOCATE} (berth does not support {feature})"), WAKE)
        }
        None => Refusal::incurable(CANNOT_ALLOCATE, WAKE),
    }
}
