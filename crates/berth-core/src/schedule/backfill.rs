//! Backfill: a job that fits nowhere else starts on room that is reserved for another.

use std::collections::{BTreeMap, BTreeSet};

use super::{Job, Plan, prospect};
use crate::{
    Config, Time,
    model::Rank,
    plugins::filter::{self, NodeView},
    policy::backfill::{self, Stay},
    snapshot::{NodeId, PodId, PreBindStep, Snapshot},
};

/// The reservations whose room a job may use, each with its node and its terms.
pub struct OpenRoom(Vec<(PodId, NodeId, Stay)>);

impl OpenRoom {
    /// `None` if none of it would take any of the job's tasks.
    pub fn to(job: &Job, config: &Config, snapshot: &Snapshot, now: Time) -> Option<Self> {
        snapshot.reservations().next()?;
        let mut kinds: Vec<_> = job.ids().map(|id| &snapshot.pod(id).pod).collect();
        kinds.dedup_by(|a, b| a.is_replica_of(b) && a.active_deadline == b.active_deadline);
        let mut prospects = BTreeMap::new();
        let open = snapshot.reservations().filter_map(|(id, node)| {
            let (host, state) = (&snapshot.pod(id).pod, snapshot.existing_node(node)?);
            let view = |rank| NodeView { backfills: true, ..NodeView::new(snapshot, state, rank) };
            let fits =
                kinds.iter().any(|pod| filter::check_local(&pod.shape, &view(Rank::of(&pod.shape))).is_ok());
            if !fits || job.rank.outranks(host) {
                return None;
            }
            let prospect = *prospects
                .entry(host.job_key())
                .or_insert_with(|| prospect::of_reserved(id, config, snapshot, now));
            // A pod that started now would be evicted at once.
            let starts_by = prospect.filter(|it| !it.is_at_hand())?.free_by;
            let stays = kinds.iter().map(|pod| backfill::stay(pod, host, starts_by, config, snapshot, now));
            Some((id, node, stays.collect::<Option<Vec<_>>>()?.into_iter().max()?))
        });
        Some(Self(open.collect())).filter(|open| !open.0.is_empty())
    }

    pub fn hosts(&self) -> impl Iterator<Item = PodId> {
        self.0.iter().map(|&(host, ..)| host)
    }

    /// Makes all the plan's pods guests if any is one, since a gang is evicted whole.
    pub fn mark(&self, plan: &mut Plan, snapshot: &Snapshot) {
        let nodes: BTreeSet<_> = plan.assignments.iter().map(|assignment| assignment.node).collect();
        let hosts = self.0.iter().filter(|(_, node, stay)| *stay == Stay::Guest && nodes.contains(node));
        let hosts = hosts.map(|&(id, ..)| &snapshot.pod(id).pod);
        // One pod stands for each job.
        let by_job: BTreeMap<_, _> = hosts.map(|pod| (pod.job_key(), &pod.uid)).collect();
        let uids: Vec<_> = by_job.into_values().cloned().collect();
        let backfills: Vec<_> = self.hosts().collect();
        for assignment in &mut plan.assignments {
            assignment.backfills.clone_from(&backfills);
            assignment
                .steps
                .extend((!uids.is_empty()).then(|| PreBindStep::Guest(assignment.pod, uids.clone())));
        }
    }
}

/// A pod that was marked for a bind which failed must not start with that mark.
pub fn unmark_former_guests(plan: &mut Plan, snapshot: &Snapshot) {
    for assignment in plan.assignments.iter_mut().filter(|it| !snapshot.pod(it.pod).pod.hosts.is_empty()) {
        if !assignment.steps.iter().any(|step| matches!(step, PreBindStep::Guest(..))) {
            assignment.steps.push(PreBindStep::Guest(assignment.pod, Vec::new()));
        }
    }
}
