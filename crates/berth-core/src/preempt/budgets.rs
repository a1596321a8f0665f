//! How many more evictions each disruption budget allows.

use rustc_hash::FxHashMap;

use crate::{
    model::{Budget, Key, Phase, Pod, PodSelector},
    snapshot::{Query, Snapshot},
};

/// The budgets that one plan has looked at, by a small index.
pub struct Allowances<'a> {
    snapshot: &'a Snapshot,
    indexes: FxHashMap<&'a Key, usize>,
    standings: Vec<Standing>,
}

/// A budget's status, corrected by what the snapshot shows.
struct Standing {
    allowed: i64,
    healthy: i64,
}

impl<'a> Allowances<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, indexes: FxHashMap::default(), standings: Vec::new() }
    }

    pub fn allowed(&self, budget: usize) -> i64 {
        self.standings[budget].allowed
    }

    /// The budgets that evicting a pod would draw on, by the rules of the Eviction API.
    pub fn charged_for(&mut self, pod: &'a Pod) -> Vec<usize> {
        if pod.phase == Phase::Pending {
            return Vec::new();
        }
        let mut charged = Vec::new();
        for (key, budget) in self.snapshot.budgets_of(pod) {
            let index = *self.indexes.entry(key).or_insert_with(|| {
                self.standings.push(standing(key, budget, self.snapshot));
                self.standings.len() - 1
            });
            let intact =
                budget.desired_healthy > 0 && self.standings[index].healthy >= budget.desired_healthy;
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
fn standing(key: &Key, budget: &Budget, snapshot: &Snapshot) -> Standing {
    let selected = Query::any_matching(&PodSelector::within(&key.namespace, budget.selector.clone()));
    let healthy = snapshot.residents_matching(&selected).map(|id| snapshot.pod(id)).filter(|state| {
        state.pod.ready && state.leaves_by().is_none() && !budget.disrupted_pods.contains(&state.pod.key.name)
    });
    let healthy = (healthy.count() as i64).min(budget.current_healthy);
    let unseen = budget.current_healthy.saturating_sub(healthy);
    Standing { allowed: budget.disruptions_allowed.saturating_sub(unseen).max(0), healthy }
}
