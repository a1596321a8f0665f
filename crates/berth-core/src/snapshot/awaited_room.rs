//! The room that a gang needs for pods that its controller creates only once its first pods run.

use std::sync::Arc;

use super::{PodId, Snapshot};
use crate::model::{Amount, MinMembers, Pod, Resources, Shape, StartOrder, is_gpu};

/// What is still missing of a gang's `minResources`.
#[derive(Clone, PartialEq)]
pub struct AwaitedRoom {
    pub missing: Resources,
    /// The shape of the gang's first member, which the missing pods are taken to resemble.
    pub shape: Arc<Shape>,
}

impl Snapshot {
    /// The `minResources` of the pod's gang. A leader that starts first needs its own GPUs for each member.
    pub(crate) fn min_resources(&self, pod: &Pod) -> Resources {
        let mut min = self.pod_group_of(pod).map(|group| group.min_resources.clone()).unwrap_or_default();
        if let Some(gang) = pod.gang.as_ref().filter(|gang| gang.is_leader && !gang.is_advisory)
            && let MinMembers::Stated(size) = gang.min
            && min.is_empty()
            && self.start_order(pod) == StartOrder::LeaderFirst
        {
            for (name, amount) in pod.shape.requests.iter().filter(|(name, _)| is_gpu(name)) {
                min.add_one(name, amount.saturating_mul(size.min(1 << 20) as Amount));
            }
        }
        min
    }

    /// What the members that `count` leave of the `minResources` of the pod's gang. `None` if that is nothing.
    pub(crate) fn room_beyond(&self, pod: &Pod, counts: impl Fn(PodId) -> bool) -> Option<AwaitedRoom> {
        let (gang, mut missing) = (pod.gang_key()?, self.min_resources(pod));
        if missing.is_empty() || self.finished_members(&gang) > 0 {
            return None;
        }
        for id in self.gang_members(&gang).filter(|&id| counts(id)) {
            missing.add(&self.pod(id).pod.shape.requests, -1);
        }
        let missing = missing.positive();
        (!missing.is_empty()).then(|| AwaitedRoom { missing, shape: pod.shape.clone() })
    }
}
