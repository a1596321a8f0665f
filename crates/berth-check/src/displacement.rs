//! Backfill and consolidation: who may use reserved room, and who may be evicted without being outranked.

use std::sync::Arc;

use serde_json::Value;

use crate::{RESERVED, World, gangs, raw, reserved_node};

/// The profile's `backfill`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Backfill {
    #[default]
    Safe,
    Any,
    Never,
}

/// The UIDs in the pod's mark as a guest.
fn hosts(pod: &Value) -> Vec<&str> {
    let mark = raw::condition(pod, "berth.dev/Guest");
    if mark["status"] == "True" { raw::text(&mark["reason"]).split(',').collect() } else { Vec::new() }
}

impl World {
    pub(crate) fn is_guest_of(&self, pod: &Value, host: &Value) -> bool {
        let mut job = self.pods().filter(|other| gangs::together(host, other)).chain([host]);
        job.any(|member| hosts(pod).contains(&raw::uid(member)))
    }

    /// The world without the reservations whose room the pod may use. Any deadline is taken to be soon enough.
    pub(crate) fn open_to(&self, pod: &Value) -> Self {
        let may_use = |host: &Value| match self.policy.backfill {
            Backfill::Never => false,
            Backfill::Any if self.is_guest_of(pod, host) => true,
            _ => self.outranks(host, pod) || pod["spec"]["activeDeadlineSeconds"].is_number(),
        };
        let mut world = self.clone();
        for host in world.pods.iter_mut().filter(|host| reserved_node(host).is_some() && may_use(host)) {
            Arc::make_mut(host)["metadata"]["annotations"][RESERVED].take();
        }
        world
    }

    /// Whether consolidation may move the pod for the `preemptor`. It needs another node that has room now.
    fn is_movable(&self, pod: &Value, preemptor: &Value) -> bool {
        let has_data =
            |volume: &Value| volume["emptyDir"].is_object() && volume["emptyDir"]["medium"].is_null();
        let has_room = |node: &Value| {
            raw::node_name(pod) != Some(raw::name(node))
                && self.obstacle(pod, node, &self.others(pod, raw::node_name)).is_none()
        };
        self.policy.consolidate
            && raw::priority(pod) <= raw::priority(preemptor)
            && !raw::controller(pod).is_null()
            && !raw::is_daemon(pod)
            && pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] != "true"
            && !raw::items(&pod["spec"]["volumes"]).iter().any(has_data)
            && self.broken_budget(pod, &[pod]).is_none()
            && self.nodes().any(has_room)
    }

    pub fn is_displaceable(&self, victim: &Value, preemptor: &Value) -> bool {
        self.is_guest_of(victim, preemptor) || self.is_movable(victim, preemptor)
    }
}
