//! Keeps berth from racing another scheduler for the same room.
//!
//! The API server checks no capacity on a bind, and other schedulers see berth's pods only once they are bound.
//! Room is **contested** if their pending pods could take it, and would not all fit beside berth's. A pod that
//! is assumed on contested room is not bound at once:
//!
//! 1. It **yields** for a while to any such pod that [goes first](goes_first).
//! 2. It has the node fenced.
//! 3. It waits until each such pod is bound or has been refused since, which shows that no bind is in flight.
//!
//! The binder checks all the while that the pod still fits, and gives the node up if it does not.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    fences::FenceState,
    foreign::{ForeignPods, LONGEST_WAIT, assumed_on},
};
use crate::{
    Time,
    plugins::filter::NodeView,
    policy::goes_first,
    snapshot::{PodId, Snapshot},
};

/// How long room is left to a pod that goes first.
const YIELD: Duration = Duration::from_secs(5);
/// How long other schedulers may take to see a fence.
pub const WATCH_DELAY: Duration = Duration::from_secs(1);
/// Pods often end together. Another scheduler could see the second one go, and not berth's bind in the room of
/// the first. So freed room is left this long if another scheduler's pod waits for more of the same node.
const AFTER_DEPARTURE: Duration = Duration::from_millis(200);

/// A contest for each of berth's pods, from when its room is first found contested until its bind has ended.
#[derive(Default)]
pub struct Contests(FxHashMap<PodId, Contest>);

struct Contest {
    since: Time,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Yielding,
    /// The node is to be fenced, until this time at the latest.
    Fencing(Time),
    /// The other pods have gone elsewhere.
    Over,
}

/// An assumed pod whose bind is yet to be sent.
pub struct Claimant {
    pub id: PodId,
    pub decided: Time,
    /// The pod had to wait for room, so another pod may only just have left it.
    pub has_waited: bool,
    /// Pods were evicted for it.
    pub evicts: bool,
    /// The state of the fence on its node.
    pub fence: FenceState,
    /// Another scheduler's pod could have fitted there before the fence was seen.
    pub was_exposed: bool,
}

impl Contests {
    /// Whether the pod may be bound now.
    pub fn review(
        &mut self,
        pod: &Claimant,
        foreign: &mut ForeignPods,
        snapshot: &Snapshot,
        now: Time,
    ) -> bool {
        let Some(node) = snapshot.pod(pod.id).place.node() else { return false };
        let ours = NodeView::without_nominees(snapshot, snapshot.node(node));
        let mut contenders = foreign.contenders(&ours.without(&assumed_on(&ours)), &ours);
        if contenders.is_empty() {
            self.0.entry(pod.id).and_modify(|contest| contest.stage = Stage::Over);
            let is_fenced = matches!(pod.fence, FenceState::UpSince(since) if now >= since + WATCH_DELAY);
            let is_fresh = pod.has_waited && !is_fenced && now < pod.decided + AFTER_DEPARTURE;
            return !is_fresh || foreign.fitting(&ours.without(&ours.state.residents)).is_empty();
        }
        for &id in &contenders {
            foreign.await_answer(id, now);
        }
        contenders.retain(|&id| !foreign.is_unattended(id));

        let contest = self.0.entry(pod.id).or_insert(Contest { since: now, stage: Stage::Yielding });
        let has_first_claim = |&id: &PodId| goes_first(id, pod.id, pod.evicts, snapshot);
        if now < contest.since + YIELD && contenders.iter().any(has_first_claim) {
            contest.stage = Stage::Yielding;
            return false;
        }
        contest.stage = Stage::Fencing(contest.since + LONGEST_WAIT + YIELD);
        match pod.fence {
            _ if now >= contest.since + LONGEST_WAIT => true,
            FenceState::Down | FenceState::Rising => false,
            FenceState::Unavailable => now >= contest.since + WATCH_DELAY && contenders.is_empty(),
            FenceState::UpSince(raised) => {
                let known = raised + WATCH_DELAY;
                let may_be_bound = |&id: &PodId| {
                    snapshot.pod(id).pod.shape.tolerates_fences()
                        || (pod.was_exposed && foreign.may_predate(id, raised, known))
                };
                now >= known && !contenders.iter().any(may_be_bound)
            }
        }
    }

    pub fn stage(&self, id: PodId) -> Option<Stage> {
        self.0.get(&id).map(|contest| contest.stage)
    }

    pub fn remove(&mut self, id: PodId) -> Option<Stage> {
        self.0.remove(&id).map(|contest| contest.stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::*, model::Pod, snapshot::Place};

    struct Fixture {
        contests: Contests,
        foreign: ForeignPods,
        snapshot: Snapshot,
        ours: PodId,
        theirs: PodId,
    }

    /// A node of 4 cores, on which a pod of 2 is assumed. Another scheduler's pod was created at this second.
    fn node_wanted_by(cpu: i128, created: i64) -> Fixture {
        let (mut snapshot, mut foreign) = (one_node(4), ForeignPods::default());
        let ours = add(&mut snapshot, pod("ours", 2), Place::Assumed(NODE));
        let theirs = add(&mut snapshot, Pod { created: at(created), ..pod("theirs", cpu) }, Place::Nowhere);
        foreign.insert(theirs, &snapshot.pod(theirs).pod, at(0));
        Fixture { contests: Contests::default(), foreign, snapshot, ours, theirs }
    }

    impl Fixture {
        fn may_bind(&mut self, fence: FenceState, second: i64) -> bool {
            let claimant = Claimant {
                id: self.ours,
                decided: at(0),
                has_waited: false,
                evicts: false,
                fence,
                was_exposed: true,
            };
            self.contests.review(&claimant, &mut self.foreign, &self.snapshot, at(second))
        }
    }

    #[test]
    fn room_is_not_contested_by_a_pod_that_fits_beside_ours_or_not_at_all() {
        assert!([2, 5].iter().all(|&cpu| node_wanted_by(cpu, -1).may_bind(FenceState::Down, 0)));
    }

    #[test]
    fn an_older_pod_has_the_room_to_itself_before_the_node_is_fenced() {
        let mut it = node_wanted_by(3, -1);
        for (second, yields) in [(0, true), (4, true), (5, false)] {
            assert!(!it.may_bind(FenceState::Down, second));
            assert_eq!(it.contests.stage(it.ours) == Some(Stage::Yielding), yields);
        }
    }

    #[test]
    fn a_fence_is_enough_only_once_the_other_pod_has_been_refused_again() {
        let (mut it, fence) = (node_wanted_by(3, 1), FenceState::UpSince(at(1)));
        assert!(!it.may_bind(FenceState::Down, 0) && !it.may_bind(fence, 8));
        it.foreign.answered(it.theirs, at(8));
        assert!(it.may_bind(fence, 8));
    }

    #[test]
    fn the_time_in_which_a_pod_had_no_room_is_not_held_against_its_scheduler() {
        let mut it = node_wanted_by(3, 1);
        it.may_bind(FenceState::Down, 0);
        it.contests.remove(it.ours);
        assert!(!it.may_bind(FenceState::UpSince(at(90)), 100));
    }

    #[test]
    fn a_pod_that_no_scheduler_attends_to_is_waited_for_only_once() {
        let mut it = node_wanted_by(3, -1);
        assert_eq!((0..20).find(|&second| it.may_bind(FenceState::Unavailable, second)), Some(10));
        it.contests.remove(it.ours);
        assert_eq!([20, 21].map(|second| it.may_bind(FenceState::UpSince(at(20)), second)), [false, true]);
    }
}
