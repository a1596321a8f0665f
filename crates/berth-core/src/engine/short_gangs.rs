//! Gangs that run with fewer members than their minimum. Their members can do no work, so after `gangTimeout`
//! they are evicted, and their controller brings them back to wait with the rest.
//!
//! That needs a sign that the gang is broken: it has lost a member, or its start was cut short. A gang whose
//! minimum was only raised shows neither, and keeps running.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{
    Time,
    model::{Key, Pod},
    snapshot::Snapshot,
    time::Timers,
};

#[derive(Default)]
pub struct ShortGangs {
    gangs: FxHashMap<Key, GangHistory>,
    /// When each gang that is below its minimum is looked at next.
    pub deadlines: Timers<Key>,
}

#[derive(Default)]
struct GangHistory {
    timeout: Duration,
    /// The present run has been seen with its minimum.
    was_whole: bool,
    /// When it last lost a member, unless it has had its minimum since.
    last_loss: Option<Time>,
}

impl ShortGangs {
    /// Follows a gang that has one of this scheduler's pods.
    pub fn follow(&mut self, gang: &Key, timeout: Duration) {
        self.gangs.entry(gang.clone()).or_default().timeout = timeout;
    }

    /// A member that had a node has failed, or was told to go, at this `time`.
    pub fn member_lost(&mut self, gang: &Key, time: Time) {
        let Some(history) = self.gangs.get_mut(gang) else { return };
        if history.last_loss.is_none() {
            // The timeout runs from the first loss, and not from a raise of the minimum before it.
            self.deadlines.cancel(gang.clone());
        }
        history.last_loss = history.last_loss.max(Some(time));
    }

    /// Starts or stops the gang's clock. Call it after each change to its members or its minimum.
    pub fn review(&mut self, gang: &Key, snapshot: &Snapshot, now: Time) {
        let Some(history) = self.gangs.get_mut(gang) else { return };
        let bound = snapshot.bound_members(gang);
        let min = snapshot.gang_members(gang).next().map(|id| snapshot.min_members(&snapshot.pod(id).pod));
        match min {
            _ if !snapshot.gang_runs.knows(gang) => _ = self.gangs.remove(gang),
            _ if bound == 0 => history.was_whole = false,
            Some(Ok(min)) if bound >= min || bound + snapshot.finished_members(gang) >= min => {
                (history.was_whole, history.last_loss) = (true, None);
            }
            _ => return self.deadlines.set_if_sooner(gang.clone(), now + history.timeout),
        }
        self.deadlines.cancel(gang.clone());
    }

    /// The minimum of a gang that is below it and is broken.
    pub fn unmet_minimum(&mut self, gang: &Key, snapshot: &Snapshot, now: Time) -> Option<usize> {
        let history = self.gangs.get_mut(gang)?;
        let members = snapshot.gang_members(gang).map(|id| &snapshot.pod(id).pod);
        let (bound, waiting): (Vec<_>, Vec<_>) =
            members.filter(|pod| pod.deletion.is_none()).partition(|pod| pod.node_name.is_some());
        let min = bound.iter().map(|pod| snapshot.min_members(pod).ok()).min()??;
        let started = bound.len() + snapshot.finished_members(gang);
        if started >= min {
            return None;
        }
        let last_start = bound.iter().map(|pod| pod.started.unwrap_or(pod.created)).max()?;
        // A member that started after the loss shows that the gang got back to its minimum.
        if history.last_loss.is_some_and(|loss| loss >= last_start) {
            return Some(min);
        }
        let was_left_behind = |pod: &&&Pod| {
            pod.created <= last_start
                && !pod.gated
                && !snapshot.pod_group_of(pod).is_some_and(|group| group.was_edited)
        };
        let is_half_started =
            !history.was_whole && started + waiting.iter().filter(was_left_behind).count() >= min;
        // From now on the gang counts as broken, whatever becomes of its waiting members.
        history.last_loss = is_half_started.then_some(now);
        is_half_started.then_some(min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::*,
        model::{Gang, MinMembers},
        snapshot::Place,
    };

    /// One member of a gang of two runs, since second 100.
    fn short_gang() -> (ShortGangs, Key, Snapshot) {
        let gang = Some(Box::new(Gang::new("g", MinMembers::Stated(2))));
        let member = Pod { gang, node_name: Some("a".into()), started: Some(at(100)), ..pod("g0", 1) };
        let (mut gangs, key, mut snapshot) = (ShortGangs::default(), Key::new("default", "g"), one_node(4));
        add(&mut snapshot, member, Place::Bound(NODE));
        gangs.follow(&key, Duration::from_secs(300));
        (gangs, key, snapshot)
    }

    #[test]
    fn only_a_loss_since_the_last_start_shows_that_a_gang_is_broken() {
        for (loss, expected) in [(None, None), (Some(99), None), (Some(101), Some(2))] {
            let (mut gangs, key, snapshot) = short_gang();
            if let Some(second) = loss {
                gangs.member_lost(&key, at(second));
            }
            assert_eq!(gangs.unmet_minimum(&key, &snapshot, at(500)), expected, "{loss:?}");
        }
    }

    #[test]
    fn the_timeout_runs_from_the_first_loss() {
        let (mut gangs, key, snapshot) = short_gang();
        gangs.review(&key, &snapshot, at(100));
        for second in [200, 250] {
            gangs.member_lost(&key, at(second));
            gangs.review(&key, &snapshot, at(second));
        }
        assert_eq!(gangs.deadlines.next_due(), Some(at(500)));
    }
}
