//! The answer for a user who may read only the pod's namespace: what its scheduler has written on it.

use berth_core::{
    model::{Key, Name},
    snapshot::Snapshot,
    waiting::Reason,
};
use serde::Serialize;

use crate::input::view::Restriction;

#[derive(Serialize)]
#[serde(tag = "verdict", rename = "reported", rename_all = "camelCase")]
pub struct Reported {
    pub priority: i32,
    pub scheduler_name: Name,
    /// Where it is bound.
    pub node: Option<Name>,
    pub nominated_node: Option<Name>,
    #[serde(flatten)]
    pub reason: Option<Reason>,
    /// The resource that the user may not list.
    pub forbidden: String,
}

impl Reported {
    pub fn of(key: &Key, snapshot: &Snapshot, Restriction { forbidden, .. }: Restriction) -> Option<Self> {
        let pod = &snapshot.pod(snapshot.pod_id(key)?).pod;
        Some(Self {
            priority: pod.priority(),
            scheduler_name: pod.shape.scheduler_name.clone(),
            node: pod.node_name.clone(),
            nominated_node: pod.status.nominated_node_name.clone(),
            reason: pod.node_name.is_none().then(|| Reason::as_reported(pod)),
            forbidden,
        })
    }
}
