//! Small snapshots for the unit tests.

use std::{sync::Arc, time::Duration};

use crate::{
    Time,
    model::{Key, Node, Pod, Resources, Shape},
    snapshot::{NodeId, Place, PodId, Snapshot},
};

/// The node of [`one_node`].
pub const NODE: NodeId = 0;

pub fn at(seconds: i64) -> Time {
    Time::from_millis(1000 * seconds)
}

fn cores(count: i128) -> Resources {
    let mut resources = Resources::default();
    resources.cpu = 1000 * count;
    resources
}

pub fn one_node(cpu: i128) -> Snapshot {
    let mut snapshot = Snapshot::default();
    snapshot.set_node(Node { name: "a".into(), allocatable: cores(cpu), ..Node::default() });
    snapshot
}

pub fn pod(name: &str, cpu: i128) -> Pod {
    Pod {
        key: Key::new("default", name),
        uid: name.into(),
        resource_version: "1".into(),
        shape: Arc::new(Shape { scheduler_name: "berth".into(), requests: cores(cpu), ..Shape::default() }),
        grace_period: Duration::from_secs(30),
        ..Pod::default()
    }
}

pub fn add(snapshot: &mut Snapshot, pod: Pod, place: Place) -> PodId {
    let id = snapshot.add_pod(pod);
    snapshot.set_place(id, place);
    id
}
