//! The scaler, second by second, over a Deployment whose pods start at once.

use std::time::{Duration, Instant};

use berth_gateway::{
    scaler::{Load, Replicas, Scaler},
    settings::Settings,
};

use crate::settings::settings;

struct Run {
    scaler: Scaler,
    settings: Settings,
    replicas: Replicas,
    pods_start: bool,
    now: Instant,
}

impl Run {
    /// With a target of 10.
    fn new(annotations: &str, replicas: u32, is_new: bool) -> Self {
        let settings = settings(&format!("target=10 target-utilization-percentage=100 {annotations}"));
        let (now, replicas) = (Instant::now(), Replicas { wanted: replicas, ready: replicas });
        Self { scaler: Scaler::new(is_new, now), settings, replicas, pods_start: true, now }
    }

    fn second(&mut self, load: Load) -> u32 {
        self.now += Duration::from_secs(1);
        self.replicas.wanted = self.scaler.decide(&self.settings, load, self.replicas, self.now);
        self.replicas.ready = if self.pods_start { self.replicas.wanted } else { self.replicas.ready };
        self.replicas.wanted
    }

    /// Each second at which the replicas change, with their number.
    fn changes(&mut self, concurrency: f64, seconds: u32) -> Vec<(u32, u32)> {
        let change = |second| {
            let before = self.replicas.wanted;
            Some((second, self.second(Load { concurrency, per_second: 0.0 })))
                .filter(|&(_, now)| now != before)
        };
        (1..=seconds).filter_map(change).collect()
    }
}

#[test]
fn the_target_is_met_exactly_before_another_replica_is_added() {
    let mut run = Run { settings: settings("berth.dev/container-concurrency=10"), ..Run::new("", 1, false) };
    assert_eq!(run.changes(7.0, 100), []);
    assert_eq!(run.changes(7.1, 100), [(1, 2)]);
}

#[test]
fn zero_takes_a_silent_window_and_then_the_longer_of_grace_and_retention() {
    let to_zero = |annotations| {
        let mut run = Run::new(annotations, 1, false);
        run.changes(0.000_001, 100);
        run.changes(0.0, 400)
    };
    assert_eq!(to_zero(""), [(90, 0)]);
    assert_eq!(to_zero("scale-to-zero-pod-retention-period=10s"), [(90, 0)]);
    assert_eq!(to_zero("scaleToZeroPodRetentionPeriod=2m"), [(180, 0)]);
    assert_eq!(to_zero("enable-scale-to-zero=false"), []);
    assert_eq!(to_zero("min-scale=1"), []);
}

#[test]
fn a_burst_is_met_in_the_panic_window_and_kept_for_a_stable_one() {
    let mut run = Run::new("", 1, false);
    run.changes(5.0, 100);
    assert_eq!(run.changes(100.0, 6), [(1, 3), (2, 4), (3, 6), (4, 7), (5, 9), (6, 10)]);
    assert!(run.scaler.is_panicking());
    // Each step down is at most by half.
    assert_eq!(run.changes(5.0, 100), [(56, 5), (57, 2), (58, 1)]);
}

#[test]
fn a_rise_below_the_threshold_follows_the_stable_window() {
    let mut run = Run::new("", 4, false);
    run.changes(40.0, 100);
    assert_eq!(run.changes(60.0, 100), [(1, 5), (31, 6)]);
}

#[test]
fn the_rate_of_growth_hangs_on_the_pods_that_are_ready() {
    let mut run = Run { pods_start: false, ..Run::new("max-scale-up-rate=3", 2, false) };
    assert_eq!(run.changes(1000.0, 10), [(1, 6)]);
}

#[test]
fn a_scale_down_waits_for_its_delay() {
    let mut run = Run::new("window=6s scale-down-delay=30s", 2, false);
    run.changes(20.0, 20);
    assert_eq!(run.changes(10.0, 60), [(35, 1)]);
}

#[test]
fn a_restart_shrinks_nothing_for_a_stable_window() {
    assert_eq!(Run::new("", 8, false).changes(30.0, 100), [(60, 4), (61, 3)]);
}

#[test]
fn the_bounds_hold_whatever_the_load() {
    let mut run = Run::new("min-scale=2 max-scale=5", 9, false);
    assert_eq!(run.changes(1000.0, 10), [(1, 5)]);
    assert_eq!(run.changes(0.0, 400).last().unwrap().1, 2);
}

#[test]
fn the_initial_scale_is_for_a_new_deployment_and_only_until_it_is_reached() {
    assert_eq!(Run::new("initial-scale=3", 1, true).changes(0.0, 200), [(1, 3), (62, 1), (93, 0)]);
    assert_eq!(Run::new("initial-scale=3", 0, false).changes(0.0, 200), []);
}

#[test]
fn the_activation_scale_is_a_floor_under_any_load() {
    let mut run = Run::new("activation-scale=3", 0, false);
    assert_eq!(run.settings.activation_replicas(), 3);
    assert_eq!(run.changes(1.0, 200), [(1, 3)]);
    assert_eq!(run.changes(0.0, 200), [(90, 0)]);
}

#[test]
fn scaling_on_arrivals_still_keeps_a_replica_for_a_long_request() {
    let mut run = Run::new("metric=rps", 1, false);
    assert_eq!(run.second(Load { concurrency: 1.0, per_second: 25.0 }), 3);
    assert_eq!(run.changes(50.0, 400).last().unwrap().1, 1);
}

#[test]
fn the_weighted_average_follows_a_fall_sooner() {
    let first_change = |algorithm| {
        let mut run = Run::new(&format!("metric-aggregation-algorithm={algorithm}"), 4, false);
        run.changes(39.0, 100);
        run.changes(10.0, 100)[0]
    };
    assert_eq!(["linear", "weighted-exponential"].map(first_change), [(19, 3), (2, 3)]);
}

#[test]
fn the_initial_scale_stands_for_the_scale_down_delay() {
    assert_eq!(
        Run::new("initial-scale=4 window=6s scale-down-delay=60s", 1, true).changes(0.0, 70),
        [(1, 4), (62, 2)]
    );
}

#[test]
fn a_replica_that_is_starting_outlasts_its_caller_until_the_progress_deadline() {
    let waiting = || {
        let mut run = Run { pods_start: false, ..Run::new("", 0, false) };
        assert_eq!(run.changes(1.0, 10), [(1, 1)]);
        run
    };
    assert_eq!(waiting().changes(0.0, 1000), [(651, 0)]);
    let mut run = waiting();
    assert_eq!(run.changes(0.0, 170), []);
    run.replicas.ready = 1;
    assert_eq!(run.changes(0.0, 100), [(60, 0)]);
}
