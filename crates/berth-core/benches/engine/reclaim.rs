//! One job that needs half of a full cluster, which 99 other queues have borrowed.

use std::time::Duration;

use berth_core::{
    Change,
    model::{Amount, Gang, Key, MinMembers, Node, Object, Pod, Queue, QuotaResource},
};

use crate::{
    cluster::Cluster,
    objects::{self, pick, resources},
};

const QUEUES: usize = 100;
const GPUS_PER_NODE: usize = 8;

/// The engine's longest call until the job has its nodes, which is the one that makes the plan.
pub fn time_to_plan(nodes: usize) -> Duration {
    let mut cluster = Cluster::new(nodes, GPUS_PER_NODE, borrowers);
    let half = nodes / 2 * GPUS_PER_NODE;
    // The borrowers' quotas leave a tenth of the cluster to nobody, so that the planner has a choice.
    (0..QUEUES)
        .for_each(|team| add_queue(&mut cluster, team, if team == 0 { half } else { half * 4 / 5 / QUEUES }));
    cluster.settle();
    cluster.longest_call = Duration::ZERO;

    let gang = Gang::new("job", MinMembers::Stated(nodes / 2));
    let member = |index| objects::pod(format!("job-{index}"), 0, resources(8000, 32768, GPUS_PER_NODE));
    let members =
        (0..nodes / 2).map(|index| of_team(Pod { gang: Some(Box::new(gang.clone())), ..member(index) }, 0));
    let members: Vec<_> = members.collect();
    members.iter().for_each(|member| cluster.apply(member.clone()));
    while cluster.evicted.is_empty() {
        assert!(cluster.advance(), "nothing was reclaimed");
    }
    assert!(members.iter().all(|member| cluster.has_place(&member.key)), "the plan leaves a member out");
    cluster.longest_call
}

fn borrowers(node: &Node, index: usize) -> Vec<Pod> {
    let pod = |seed| {
        of_team(objects::resident(node, seed, resources(1000, 4096, 1)), 1 + pick(seed + 4, QUEUES - 1))
    };
    (index * GPUS_PER_NODE..(index + 1) * GPUS_PER_NODE).map(pod).collect()
}

fn of_team(pod: Pod, team: usize) -> Pod {
    Pod { key: Key::new(format!("team-{team}"), pod.key.name.clone()), ..pod }
}

fn add_queue(cluster: &mut Cluster, team: usize, quota: usize) {
    let (name, gpus) = (format!("team-{team}"), QuotaResource::Resource("nvidia.com/gpu".into()));
    let quota = [(gpus.clone(), quota as Amount * gpus.unit())].into();
    let queue = Queue { namespaces: vec![name.as_str().into()], quota, weight: 1, ..Queue::default() };
    cluster.change(Change::Applied(Object::Queue(name.into(), Box::new(queue))));
}
