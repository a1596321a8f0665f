//! A node's floor: a cost that no plan on it can be below.
//!
//! It is the price of the room alone, as if every leaving pod had gone. Budgets, gangs and the other
//! filters are left out, since they can only add to that.

use std::sync::Arc;

use super::{
    Prospect, Rules,
    cost::{self, Cost, Tier},
    cover::{self, Piece},
};
use crate::{
    Time,
    filter::{self, Site},
    model::{Amount, Shape},
    snapshot::{NodeState, PodState, Snapshot},
};

/// All that a floor depends on, beside its node.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub snapshot: &'a Snapshot,
    pub shape: &'a Arc<Shape>,
    pub rules: Rules<'a>,
}

#[derive(Default)]
pub struct Floor {
    /// `None` if there is no plan.
    pub cost: Option<Cost>,
    /// When a pod's protection ends. Until then, time only raises the floor.
    pub expires: Option<Time>,
}

impl Question<'_> {
    /// If `is_stranded` misses a victim, the floor is lower than it could be, and still a floor.
    pub fn floor(&self, state: &NodeState, is_stranded: impl FnMut(&PodState) -> bool) -> Floor {
        let site = Site::new(self.snapshot, state, self.shape.priority);
        if filter::check_local(self.shape, &site).is_err_and(|refusal| !refusal.curable) {
            return Floor::default();
        }
        // Gangs of one shape share their floors, so a gang's own members count as possible victims.
        let rules = Rules { gang: None, ..self.rules };
        let (mut leaving, mut victims) = (Vec::new(), Vec::with_capacity(state.residents.len()));
        let mut expires = None;
        let mut expire_at = |time: Time| expires = Some(expires.map_or(time, |other| time.min(other)));
        for &id in &state.residents {
            let resident = self.snapshot.pod(id);
            match rules.prospect(resident) {
                _ if resident.leaves_for(rules.priority).is_some() => leaving.push(id),
                Prospect::Stays | Prospect::LeavesIn(_) => {}
                Prospect::EvictableFrom(time) => expire_at(time),
                Prospect::Evictable => {
                    let (pod, tier) = (&resident.pod, Tier::of_victim(&resident.pod, rules.now));
                    if let Some((started, span)) = pod.started.zip(pod.extended_duration)
                        && tier.extended
                    {
                        expire_at(started + span);
                    }
                    victims.push((tier, resident));
                }
            }
        }
        victims.sort_unstable_by_key(|&(tier, _)| tier);
        Floor { cost: self.price_of_room(&site.without(&leaving), &victims, is_stranded), expires }
    }

    /// That of the dearest resource.
    fn price_of_room(
        &self,
        site: &Site,
        victims: &[(Tier, &PodState)],
        mut is_stranded: impl FnMut(&PodState) -> bool,
    ) -> Option<Cost> {
        let preemptor_size = self.shape.requests.size();
        let mut dearest = Cost::default();
        for (resource, request) in self.shape.requests.iter() {
            let Ok(missing @ 1..) = u64::try_from(request - site.free(resource)) else { continue };
            let frees = |state: &PodState| state.pod.shape.requests.get(resource).min(missing.into());
            if victims.iter().map(|(_, state)| frees(state)).sum::<Amount>() < missing.into() {
                return None;
            }
            let helpful = victims.iter().filter(|(_, state)| frees(state) > 0 && !state.pod.is_daemon());
            let piece = |&(tier, state): &(Tier, &PodState)| Piece {
                tier,
                work: cost::work_lost(state, is_stranded(state), self.rules.now),
                wait: cost::work(preemptor_size, state.pod.grace_period),
                frees: frees(state) as u64,
            };
            let mut pieces = Vec::with_capacity(victims.len());
            pieces.extend(helpful.map(piece));
            dearest = dearest.max(cover::least_cost(&mut pieces, missing).unwrap_or_else(Cost::of_a_daemon));
        }
        Some(dearest)
    }
}
