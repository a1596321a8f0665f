//! Takes in PodGroups and workloads, and keeps what follows from them up to date.

use std::time::Duration;

use super::{Engine, changes::set};
use crate::{
    Time,
    model::{GroupPhase, Key, Kind, Pod, PodGroup, StartOrder, Workload, WorkloadRef},
    plugins::filter::ClusterEvent,
    snapshot::{AwaitedRoom, PodId},
};

/// For this long after a gang's start, room is kept for the pods of its `minResources` that are yet to come.
const AWAITED_FOR: Duration = Duration::from_secs(600);

impl Engine {
    pub(super) fn set_pod_group(&mut self, kind: Kind, key: Key, group: Option<PodGroup>, now: Time) {
        let spec =
            |group: Option<&PodGroup>| group.map(|it| PodGroup { phase: GroupPhase::Unset, ..it.clone() });
        let (before, after) =
            (spec(self.snapshot.pod_groups.get(&(key.clone(), kind))), spec(group.as_ref()));
        set(&mut self.snapshot.pod_groups, (key.clone(), kind), group);
        if before == after {
            self.review_group(&key, now);
        } else if before.iter().chain(&after).any(|group| group.parent.is_some()) {
            self.regroup_namespace(&key.namespace, |_| true, now);
        } else {
            self.regroup(self.snapshot.gang_members(&key).collect(), now);
            self.gang_changed(Some(key), now);
        }
    }

    pub(super) fn set_workload(&mut self, kind: Kind, key: Key, workload: Option<Workload>, now: Time) {
        let inherited = |it: Option<&Workload>| {
            it.map(|it| (it.is_annotated, it.group.queue.clone())).unwrap_or_default()
        };
        let concerns_pods =
            inherited(self.snapshot.workloads.get(&(kind, key.clone()))) != inherited(workload.as_ref());
        let (Kind::Workload(name), true) =
            (kind, set(&mut self.snapshot.workloads, (kind, key.clone()), workload))
        else {
            return;
        };
        if name != WorkloadRef::JOB {
            let is_made_by =
                |pod: &Pod| pod.gang.iter().flat_map(|gang| &gang.workload).any(|it| it.name == key.name);
            return self.regroup_namespace(
                &key.namespace,
                |pod| name == WorkloadRef::COMPOSITE || is_made_by(pod),
                now,
            );
        }
        if concerns_pods {
            let is_of_job = |pod: &Pod| {
                pod.key.namespace == key.namespace && pod.controller.iter().any(|it| it.name == key.name)
            };
            let pods = self.snapshot.pods().filter(|(_, state)| is_of_job(&state.pod));
            self.regroup(pods.map(|(id, _)| id).collect(), now);
        }
        let gang = Key::new(key.namespace, WorkloadRef { kind: name, name: key.name }.gang_name());
        if self.snapshot.gang_runs.knows(&gang) {
            self.gang_changed(Some(gang), now);
        }
    }

    /// Looks again at the namespace's gangs that a change `concerns`, as any one of their members tells.
    fn regroup_namespace(&mut self, namespace: &str, concerns: impl Fn(&Pod) -> bool, now: Time) {
        for gang in self.snapshot.gang_runs.gangs_in(namespace) {
            if self.snapshot.gang_members(&gang).next().is_some_and(|id| concerns(&self.snapshot.pod(id).pod))
            {
                self.regroup(self.snapshot.gang_members(&gang).collect(), now);
                self.gang_changed(Some(gang), now);
            }
        }
    }

    /// Gives these pods the gang, the priority, the queue and the claims that the other objects now call for.
    pub(super) fn regroup(&mut self, mut pods: Vec<PodId>, now: Time) {
        pods.sort();
        for id in pods {
            let known = &self.snapshot.pod(id).pod;
            let pod = self.snapshot.with_group(known.clone());
            if (&pod.gang, &pod.shape, &pod.device_claims)
                != (&known.gang, &known.shape, &known.device_claims)
            {
                self.follow_gang(&pod);
                self.update_pod(id, pod, now);
            }
        }
    }

    /// Call it after each change to a gang's members, their nodes, or its PodGroup.
    pub(super) fn review_group(&mut self, gang: &Key, now: Time) {
        self.snapshot.review_elasticity(gang);
        let (room, lapses) = self.awaited_room(gang, now).filter(|&(_, lapses)| now < lapses).unzip();
        if set(&mut self.snapshot.awaited_room, gang.clone(), room) {
            self.scheduler.forget_failures();
            self.requeue(now).defer_all(ClusterEvent::RESERVATIONS);
        }
        let next_write = self.group_status.review(gang, &self.snapshot, &self.config, &mut self.out, now);
        match lapses.into_iter().chain(next_write).min() {
            Some(due) => self.group_timers.set(gang.clone(), due),
            None => self.group_timers.cancel(gang.clone()),
        }
    }

    /// The room that a gang of berth's still needs, and when that lapses.
    fn awaited_room(&self, gang: &Key, now: Time) -> Option<(AwaitedRoom, Time)> {
        let snapshot = &self.snapshot;
        let any = &snapshot.pod(snapshot.gang_members(gang).next()?).pod;
        let is_possible = snapshot.start_order(any) == StartOrder::LeaderFirst
            || snapshot.pod_group_of(any).is_some_and(|group| !group.min_resources.is_empty());
        if !is_possible || self.config.is_foreign(any) {
            return None;
        }
        let running = snapshot.running_members(gang).map(|id| &snapshot.pod(id).pod);
        let first =
            running.min_by_key(|pod| (pod.created, pod.gang.iter().all(|it| !it.is_leader), &pod.key))?;
        let room = snapshot.room_beyond(first, |id| snapshot.is_running(id))?;
        Some((room, first.started.unwrap_or(now) + AWAITED_FOR))
    }
}
