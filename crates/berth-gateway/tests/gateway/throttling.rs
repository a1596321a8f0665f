//! Slots, the queue and the meter.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use berth_gateway::{
    scaler::Load,
    throttle::{Replica, Throttle},
};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IteratorRandom};

const SECOND: Duration = Duration::from_secs(1);

fn throttle(pods: usize, limit: usize, now: Instant) -> Throttle<usize, u64> {
    let mut throttle = Throttle::new(now);
    (throttle.limit, throttle.queue_length) = (limit, 5);
    throttle.replicas = (0..pods).map(Replica::new).collect();
    throttle.replicas.iter_mut().for_each(|replica| replica.is_ready = true);
    throttle
}

#[test]
fn slots_go_in_order_of_arrival_within_the_limit_and_none_is_left_idle() {
    for seed in 0..200 {
        let (mut dice, now) = (SmallRng::seed_from_u64(seed), Instant::now());
        let (pods, limit) = (dice.random_range(1..4), dice.random_range(1..4));
        let mut throttle = throttle(pods, limit, now);
        // By place, each with its pod once it has one.
        let mut requests = BTreeMap::new();
        for _ in 0..300 {
            match dice.random_range(0..10) {
                0 => throttle.replicas[dice.random_range(0..pods)].is_ready ^= true,
                1..5 => {
                    let Some(&place) = requests.keys().choose(&mut dice) else { continue };
                    requests.remove(&place).flatten().inspect(|pod| throttle.release(pod));
                    throttle.leave(place, now);
                }
                _ => {
                    let place = throttle.arrive(now);
                    match throttle.take(place, now) {
                        None if !throttle.wait(place, place, false) => throttle.leave(place, now),
                        pod => _ = requests.insert(place, pod),
                    }
                }
            }
            while let Some((place, pod)) = throttle.next_in_line(now) {
                assert!(throttle.replicas[pod].is_ready, "seed {seed}");
                requests.insert(place, Some(pod));
            }
            let on = |pod| requests.values().filter(|&&its| its == pod).count();
            assert!(requests.values().is_sorted_by_key(Option::is_none), "seed {seed}: one has overtaken");
            assert!(on(None) <= 5 && throttle.concurrency() == requests.len(), "seed {seed}");
            for Replica { pod, is_ready, .. } in &throttle.replicas {
                assert!(
                    on(Some(*pod)) == limit || (on(Some(*pod)) < limit && (on(None) == 0 || !is_ready)),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_pod_that_refuses_connections_is_avoided_for_a_while_unless_all_do() {
    let now = Instant::now();
    let mut throttle = throttle(2, 1, now);
    assert!(!throttle.refused(&0, now));
    assert_eq!([throttle.take(2, now), throttle.take(3, now)], [Some(1), None]);
    assert_eq!(throttle.take(3, now + SECOND), Some(0));
    throttle.release(&1);
    assert!(throttle.refused(&1, now));
    assert_eq!(throttle.take(4, now), Some(1));
}

#[test]
fn concurrency_is_averaged_over_time() {
    let start = Instant::now();
    let mut throttle = throttle(1, 0, start);
    for quarter in 0..4 {
        let place = throttle.arrive(start + quarter * SECOND / 4);
        throttle.leave(place, start + (quarter + 1) * SECOND / 4);
    }
    assert_eq!(throttle.take_load(start + SECOND), Load { concurrency: 1.0, per_second: 4.0 });
    throttle.arrive(start + 2 * SECOND);
    assert_eq!(throttle.take_load(start + 3 * SECOND), Load { concurrency: 0.5, per_second: 0.5 });
}
