//! Keeps each queue's use in step with its pods.
//!
//! Each pod and each ResourceClaim has a [`Charge`], which is remembered so that exactly that is taken back when it
//! changes. A claim is charged once, like the one of its pods that has come furthest.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SecondaryMap;

use super::{Amounts, OTHER_MODEL, Queues, ResourceIndex};
use crate::{
    model::{Amount, Key, QueueId},
    snapshot::{Delta, Place, PodId, PodState, Snapshot},
};

#[derive(Default)]
pub(super) struct Ledger {
    pub uses: SecondaryMap<QueueId, QueueUse>,
    /// Each pod's own charge, and the claims that it is listed as a user of.
    pods: SecondaryMap<PodId, (Charge, Vec<Key>)>,
    claims: FxHashMap<Key, UsedClaim>,
}

#[derive(Default)]
struct UsedClaim {
    users: BTreeSet<(Stage, PodId)>,
    charge: Option<Charge>,
}

#[derive(Clone, PartialEq)]
struct Charge {
    queue: QueueId,
    stage: Stage,
    priority: i32,
    amounts: Amounts,
}

/// How far a pod has come, the furthest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Bound or assumed, and not leaving.
    Running,
    /// Terminating, or chosen as a victim.
    Leaving,
    Nominated,
    Waiting,
}

/// What the pods of a queue, and of those below it, take or ask for.
#[derive(Default)]
pub struct QueueUse {
    by_stage: [Amounts; 4],
    /// How many pods have no node.
    pub waiting_pods: usize,
    /// The running pods of this queue itself, and what they take at each priority.
    pub running: FxHashSet<PodId>,
    pub by_priority: BTreeMap<i32, Amounts>,
}

impl QueueUse {
    pub fn at(&self, stage: Stage, resource: ResourceIndex) -> Amount {
        self.by_stage[stage as usize].get(resource)
    }

    /// What its pods take on nodes now.
    pub fn used(&self, resource: ResourceIndex) -> Amount {
        self.at(Stage::Running, resource) + self.at(Stage::Leaving, resource)
    }

    /// What its pods will take once those that are leaving have gone, and the nominees have started.
    pub fn committed(&self, resource: ResourceIndex) -> Amount {
        self.at(Stage::Running, resource) + self.at(Stage::Nominated, resource)
    }

    pub fn demand(&self, resource: ResourceIndex) -> Amount {
        self.by_stage.iter().map(|amounts| amounts.get(resource)).sum()
    }
}

impl Ledger {
    pub fn users_of(&self, claim: &Key) -> impl Iterator<Item = PodId> {
        self.claims.get(claim).into_iter().flat_map(|it| &it.users).map(|&(_, id)| id)
    }
}

impl Snapshot {
    /// Call it after each change to a pod, its place or its eviction, and after its removal.
    pub(in crate::snapshot) fn recharge_pod(&mut self, id: PodId) {
        if self.queues.tree.is_empty() {
            return;
        }
        let model = self.get_pod(id).map(|state| self.model_for(state));
        if let Some((state, model)) = self.pods.get_mut(id).zip(model) {
            state.model = model;
        }
        let after = self.get_pod(id).and_then(|state| {
            let amounts = self.queues.tree.usage_of(&state.pod.shape.requests).on(state.model);
            Some((self.charge_like(state, amounts)?, state.pod.written_claim_keys().collect::<Vec<_>>()))
        });
        if self.queues.ledger.pods.get(id) == after.as_ref() {
            return;
        }
        let before = self.queues.ledger.pods.remove(id);
        self.queues.replace(Some(id), before.as_ref().map(|it| &it.0), after.as_ref().map(|it| &it.0));
        let mut claims = Vec::new();
        for (entry, is_user) in [(&before, false), (&after, true)] {
            let Some((charge, keys)) = entry else { continue };
            for key in keys {
                let users = &mut self.queues.ledger.claims.entry(key.clone()).or_default().users;
                _ = if is_user {
                    users.insert((charge.stage, id))
                } else {
                    users.remove(&(charge.stage, id))
                };
                claims.push(key.clone());
            }
        }
        self.queues.ledger.pods.extend(after.map(|after| (id, after)));
        claims.iter().for_each(|key| self.recharge_claim(key));
    }

    /// Call it after each change to a claim or its allocation.
    pub(in crate::snapshot) fn recharge_claim(&mut self, key: &Key) {
        let Some(mut claim) = self.queues.ledger.claims.remove(key) else { return };
        let payer = claim.users.first().and_then(|&(_, id)| self.get_pod(id));
        let after = payer.and_then(|state| self.charge_like(state, self.usage_of_claim(key).on(state.model)));
        self.queues.replace(None, claim.charge.as_ref(), after.as_ref());
        claim.charge = after;
        if !claim.users.is_empty() {
            self.queues.ledger.claims.insert(key.clone(), claim);
        }
    }

    /// A pod without a node asks for the model in its node selector.
    fn model_for(&self, state: &PodState) -> ResourceIndex {
        match state.place.resident_on().or(state.place.nominated_to()) {
            _ if self.queues.tree.models.is_empty() => OTHER_MODEL,
            Some(node) => self.queues.tree.model_of(&self.node(node).node.labels),
            None => self.queues.tree.model_of(&state.pod.shape.node_selector),
        }
    }

    /// `None` for a pod that is in no queue, or that is not ready to be scheduled.
    fn charge_like(&self, state: &PodState, amounts: Amounts) -> Option<Charge> {
        let pod = &state.pod;
        let stage = match state.place {
            Place::Assumed(_) | Place::Bound(_) if state.leaves_by().is_some() => Stage::Leaving,
            Place::Assumed(_) | Place::Bound(_) => Stage::Running,
            Place::Nominated(_) => Stage::Nominated,
            _ if pod.gated || pod.shape.queue_refusal.is_some() => return None,
            Place::Nowhere | Place::Reserved(_) => Stage::Waiting,
        };
        let queue = pod.shape.queue.filter(|&queue| self.queues.tree.get(queue).is_some())?;
        Some(Charge { queue, stage, priority: pod.priority(), amounts })
    }
}

impl Queues {
    /// Replaces the charge of a `pod`, or of a claim.
    fn replace(&mut self, pod: Option<PodId>, before: Option<&Charge>, after: Option<&Charge>) {
        if before.map(|it| (it.queue, &it.amounts)) != after.map(|it| (it.queue, &it.amounts)) {
            self.entitlements.demand_changed();
        }
        for (charge, delta) in [(before, Delta::Remove), (after, Delta::Add)] {
            let Some(charge) = charge else { continue };
            for (id, _) in self.tree.upwards(charge.queue) {
                let Some(queue_use) = self.ledger.uses.get_mut(id) else { continue };
                queue_use.by_stage[charge.stage as usize].add(&charge.amounts, delta as Amount);
                if pod.is_some() && charge.stage >= Stage::Nominated {
                    queue_use.waiting_pods = queue_use.waiting_pods.saturating_add_signed(delta as isize);
                }
                if id == charge.queue && charge.stage == Stage::Running {
                    queue_use.count_running(pod, charge, delta);
                }
            }
        }
    }
}

impl QueueUse {
    fn count_running(&mut self, pod: Option<PodId>, charge: &Charge, delta: Delta) {
        if let Some(id) = pod {
            _ = if delta == Delta::Add { self.running.insert(id) } else { self.running.remove(&id) };
        }
        let at_priority = self.by_priority.entry(charge.priority).or_default();
        at_priority.add(&charge.amounts, delta as Amount);
        if at_priority.resources().is_empty() {
            self.by_priority.remove(&charge.priority);
        }
    }
}
