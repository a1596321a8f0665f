//! Scale-downs, against a ReplicaSet that chooses as badly as its rules allow.

use berth_gateway::scale_down::{Pod, Step, step};
use rand::{Rng, SeedableRng, rngs::SmallRng};

fn pod(name: usize, in_flight: usize) -> Pod {
    Pod { name: name.to_string(), is_ready: true, in_flight, ..Pod::default() }
}

#[test]
fn a_scale_down_ends_and_never_takes_a_pod_that_has_or_can_get_a_request() {
    for seed in 0..500 {
        let mut dice = SmallRng::seed_from_u64(seed);
        let mut pods: Vec<_> = (0..dice.random_range(1..8))
            .map(|name| Pod {
                is_ready: dice.random_bool(0.8),
                has_low_cost: dice.random_bool(0.2),
                ..pod(name, dice.random_range(0..4))
            })
            .collect();
        let desired = dice.random_range(0..pods.len());
        for _ in 0..200 {
            let Step { draining, low_costs, scale_to } =
                step(pods.clone(), pods.len() as u32, desired as u32);
            pods.iter_mut().for_each(|pod| pod.is_draining = draining.contains(&pod.name));
            pods.sort_by_key(|pod| (!pod.is_ready, pod.has_low_cost, pod.in_flight, !pod.is_draining));
            for gone in pods.split_off(scale_to.map_or(pods.len(), |left| left as usize)) {
                assert!(gone.in_flight == 0 && gone.is_draining, "seed {seed}: {gone:?}");
            }
            for pod in &mut pods {
                let change = low_costs.iter().find(|(name, _)| *name == pod.name && dice.random_bool(0.7));
                pod.has_low_cost = change.map_or(pod.has_low_cost, |&(_, has_low_cost)| has_low_cost);
                pod.in_flight =
                    dice.random_range(0..=if pod.is_draining || !pod.is_ready { pod.in_flight } else { 4 });
            }
        }
        assert_eq!(pods.len(), desired, "seed {seed}");
    }
}

#[test]
fn the_idle_pod_gets_the_low_cost_before_the_deployment_is_scaled() {
    let first = step(vec![pod(0, 2), pod(1, 0)], 2, 1);
    assert_eq!(
        first,
        Step { draining: vec!["1".into()], low_costs: vec![("1".into(), true)], scale_to: None }
    );
    assert_eq!(step(vec![pod(0, 0), Pod { has_low_cost: true, ..pod(1, 0) }], 2, 1).scale_to, Some(1));
}

#[test]
fn a_pod_comes_back_when_the_load_does() {
    let pods = vec![pod(0, 2), Pod { has_low_cost: true, is_draining: true, ..pod(1, 0) }];
    assert_eq!(step(pods, 2, 2), Step { low_costs: vec![("1".into(), false)], ..Step::default() });
}

#[test]
fn a_rollout_is_shrunk_only_to_zero() {
    let pods = || vec![pod(0, 0), Pod { replica_set: "next".into(), ..pod(1, 0) }];
    assert_eq!(step(pods(), 2, 1), Step::default());
    assert_eq!(step(pods(), 2, 0).scale_to, Some(0));
}
