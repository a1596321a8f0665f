//! Keeps a throttle's replicas in step with the pods, and with a scale-down.

use std::{collections::BTreeSet, net::SocketAddr};

use super::cluster::OwnedPod;
use crate::{
    deployment::target_port,
    peers::Peers,
    scale_down,
    settings::Settings,
    throttle::Replica,
    upstream::{self, Endpoint},
    workload::State,
};

/// A pod that is no longer Ready stays while it has requests, so that they count if it recovers.
pub fn set_replicas(state: &mut State, pods: &[OwnedPod], settings: &Settings) {
    let replicas = &mut state.throttle.replicas;
    for replica in replicas.iter_mut() {
        replica.is_ready = false;
    }
    for OwnedPod { uid, pod, .. } in pods {
        let Some((ip, (port, speaks_h2c))) = pod.address.zip(target_port(&pod.ports, settings)) else {
            continue;
        };
        let address = SocketAddr::new(ip, port);
        let is_same = |it: &Replica<Endpoint>| {
            it.pod.uid == *uid && (it.pod.address, it.pod.speaks_h2c) == (address, speaks_h2c)
        };
        let index = replicas.iter().position(is_same).unwrap_or_else(|| {
            let mut replica = Replica::new(upstream::Pod::new(uid.to_string(), address, speaks_h2c).into());
            replica.is_draining = pod.has_low_cost;
            replicas.push(replica);
            replicas.len() - 1
        });
        replicas[index].is_ready = pod.is_ready;
    }
}

pub fn step_down(
    state: &mut State,
    pods: &[OwnedPod],
    peers: &Peers,
    wanted: u32,
    desired: u32,
) -> scale_down::Step {
    let replicas = &mut state.throttle.replicas;
    let has_low_costs = pods.iter().any(|owned| owned.pod.has_low_cost);
    if desired == wanted && !has_low_costs && replicas.iter().all(|replica| !replica.is_draining) {
        return scale_down::Step::default();
    }
    let describe = |OwnedPod { uid, replica_set, pod }: &OwnedPod| {
        let own = || replicas.iter().filter(|replica| replica.pod.uid == *uid);
        scale_down::Pod {
            name: pod.name.clone(),
            replica_set: replica_set.to_string(),
            is_ready: pod.is_ready,
            // A follower that has not stopped sending to the pod may have done so since its report.
            in_flight: own().map(|replica| replica.in_flight).sum::<usize>()
                + peers.in_flight(uid)
                + usize::from(pod.is_ready && peers.may_use(uid)),
            is_draining: own().any(|replica| replica.is_draining),
            has_low_cost: pod.has_low_cost,
        }
    };
    let step = scale_down::step(pods.iter().map(describe).collect(), wanted, desired);
    let draining: BTreeSet<_> =
        pods.iter().filter(|owned| step.draining.contains(&owned.pod.name)).map(|owned| owned.uid).collect();
    for replica in replicas {
        replica.is_draining = draining.contains(replica.pod.uid.as_str());
    }
    step
}
