//! How many more evictions each disruption budget allows.

use rustc_hash::FxHashMap;

use crate::{
    model::{Key, Pdb, Phase, Pod, PodSelector},
    snapshot::{Query, Snapshot},
};

/// The budgets that one plan has looked at, by a small index.
pub struct Allowances<'a> {
    snapshot: &'a Snapshot,
    indexes: FxHashMap<&'a Key, usize>,
    allowances: Vec<Allowance>,
}

/// A budget's status, corrected by what the snapshot shows.
struct Allowance {
    allowed: i64,
    healthy: i64,
}

impl<'a> Allowances<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, indexes: FxHashMap::default(), allowances: Vec::new() }
    }

    pub fn allowed(&self, budget: usize) -> i64 {
        self.allowances[budget].allowed
    }

    /// The budgets that evicting a pod would draw on, by the rules of the Eviction API.
    pub fn charged_for(&mut self, pod: &'a Pod) -> Vec<usize> {
        if pod.phase == Phase::Pending {
            return Vec::new();
        }
        let mut charged = Vec::new();
        for (key, budget) in self.snapshot.budgets_of(pod) {
            let index = *self.indexes.entry(key).or_insert_with(|| {
                self.allowances.push(allowance(key, budget, self.snapshot));
                self.allowances.len() - 1
            });
            let intact =
                budget.desired_healthy > 0 && self.allowances[index].healthy >= budget.desired_healthy;
            let harmless = !pod.ready && (budget.always_allow_unhealthy || intact);
            if !harmless && !budget.disrupted_pods.contains(&pod.key.name) {
                charged.push(index);
            }
        }
        charged
    }
}

/// A status lags behind evictions, so every pod that it counts as healthy and the snapshot does not
/// is taken off. That needs no memory of our own evictions, and so survives a restart.
fn allowance(key: &Key, budget: &Pdb, snapshot: &Snapshot) -> Allowance {
    let selected = Query::any_matching(&PodSelector::within(&key.namespace, budget.selector.clone()));
    let healthy = snapshot.residents_matching(&selected).map(|id| snapshot.pod(id)).filter(|state| {
        state.pod.ready && state.leaves_by().is_none() && !budget.disrupted_pods.contains(&state.pod.key.name)
    });
    let healthy = (healthy.count() as i64).min(budget.current_healthy);
    let unseen = budget.current_healthy.saturating_sub(healthy);
    Allowance { allowed: budget.disruptions_allowed.saturating_sub(unseen).max(0), healthy }
}
