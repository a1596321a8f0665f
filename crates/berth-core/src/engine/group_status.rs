//! Writes the status of PodGroups, for the operators and people that wait for it.
//!
//! A phase only moves forwards, so a dialect's own controller, which knows later phases, is never fought.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::output::{Call, Output};
use crate::{
    Config, Time, Write,
    model::{GroupPhase, Key, Kind},
    snapshot::Snapshot,
};

const VOLCANO: &str = "scheduling.volcano.sh";
/// KAI's PodGroup has no phase that anybody waits for.
const KAI: &str = "scheduling.run.ai";
/// A PodGroup with no pods does not say whose it is. Volcano gives its own a phase within a second, so one that still
/// has none after this long is taken to be berth's.
const UNCLAIMED: Duration = Duration::from_secs(3);
/// A write that the watch has not shown after this long is sent again.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct GroupStatus(FxHashMap<Key, Unwritten>);

/// A phase that a PodGroup does not show yet.
struct Unwritten {
    phase: GroupPhase,
    send_at: Time,
}

impl GroupStatus {
    /// Queues a write if one is due. Returns when to be called again.
    pub fn review(
        &mut self,
        gang: &Key,
        snapshot: &Snapshot,
        config: &Config,
        out: &mut Output,
        now: Time,
    ) -> Option<Time> {
        let Some((phase, delay)) = wanted(gang, snapshot, config) else {
            self.0.remove(gang);
            return None;
        };
        let due = Unwritten { phase, send_at: now + delay };
        let unwritten = self.0.entry(gang.clone()).or_insert(due);
        if unwritten.phase != phase {
            *unwritten = Unwritten { phase, send_at: now + delay };
        }
        if unwritten.send_at <= now {
            unwritten.send_at = now + RETRY;
            out.reports.push(Call::GroupStatus(gang.clone()), &gang.namespace, 0);
        }
        Some(unwritten.send_at)
    }

    /// The write for a [`Call::GroupStatus`], unless it has become needless.
    pub fn write(&self, gang: Key, snapshot: &Snapshot) -> Option<Write> {
        let ((kind, group), phase) = (snapshot.pod_group(&gang, None)?, self.0.get(&gang)?.phase);
        Some(Write::GroupStatus { kind, group: gang, uid: group.uid.clone(), phase })
    }
}

/// The phase that the PodGroup should move on to, and how long to wait before writing it.
fn wanted(gang: &Key, snapshot: &Snapshot, config: &Config) -> Option<(GroupPhase, Duration)> {
    let (Kind::PodGroup(api, _), group) = snapshot.pod_group(gang, None)? else { return None };
    let member = snapshot.gang_members(gang).next().map(|id| &snapshot.pod(id).pod);
    let (phase, delay) = match member {
        _ if api == KAI => return None,
        Some(pod) if config.is_foreign(pod) => return None,
        Some(pod) if snapshot.bound_members(gang) >= snapshot.min_members(pod).ok()? => {
            (GroupPhase::Scheduled, Duration::ZERO)
        }
        _ if api != VOLCANO => return None,
        None if config.profile("volcano").is_none() && group.phase != GroupPhase::Unset => return None,
        None if config.profile("volcano").is_none() => (GroupPhase::Admitted, UNCLAIMED),
        _ => (GroupPhase::Admitted, Duration::ZERO),
    };
    (phase > group.phase).then_some((phase, delay))
}
