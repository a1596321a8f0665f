//! What the leader makes of its followers' reports, and the records that they share.

use std::time::Instant;

use berth_gateway::{
    peers::{PEER_TIMEOUT, Peers, Report},
    records::InUse,
    scaler::Load,
};

fn report(id: u64, concurrency: f64) -> Report {
    Report { id, loads: [("web".into(), Load { concurrency, per_second: 0.0 })].into(), ..Report::default() }
}

#[test]
fn each_followers_load_counts_once_and_a_short_one_is_not_missed() {
    let (mut peers, now) = (Peers::default(), Instant::now());
    let total = |peers: &Peers| peers.total_load("web", Load::default()).concurrency;
    for (id, concurrency) in [(1, 3.0), (1, 0.0), (2, 4.0)] {
        peers.hear(report(id, concurrency), now);
    }
    assert_eq!(total(&peers), 7.0);
    peers.age(now);
    peers.hear(report(1, 0.0), now);
    assert_eq!(total(&peers), 4.0);
    peers.age(now + PEER_TIMEOUT);
    assert_eq!(total(&peers), 0.0);
}

#[test]
fn a_pod_is_in_use_until_every_follower_has_stopped_sending_to_it() {
    let (mut peers, now) = (Peers::default(), Instant::now());
    let drained = |id| Report { id, draining: ["pod".into()].into(), ..Report::default() };
    peers.hear(drained(1), now);
    peers.hear(report(2, 0.0), now);
    assert!(peers.may_use("pod"));
    peers.hear(drained(2), now);
    assert!(!peers.may_use("pod"));
}

#[test]
fn the_first_format_of_the_traffic_record_opens_whole() {
    let stored = r#"{"apiVersion":"berth.dev/v1","deployments":{"uid":3}}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<InUse>(stored).unwrap()).unwrap(), stored);
}
