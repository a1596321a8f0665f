//! Objects that arrive and end while the simulation runs.

use std::sync::mpsc;

use berth_core::{Config, EngineEvent};
use berth_objects::manifest::Packed;
use berth_sim::cluster::{Cluster, Entry, TimelineEvent};
use jiff::SignedDuration;

use crate::{auditor::Audited, build::*, golden::decisions};

const DAY: i64 = 86_400;

/// One node, a pod that fills it for a day, a pod that has to wait for that, and a later one that preempts.
fn cluster() -> Cluster {
    let mut cluster = Cluster::audited(Config::default(), at(0));
    let arrivals = [
        (2 * DAY, pod("urgent", "cpu=4").priority(9)),
        (0, node("a", "cpu=4")),
        (10, pod("first", "cpu=4")),
        (20, pod("second", "cpu=4")),
    ];
    for (second, object) in arrivals {
        cluster.timeline.add(at(second), TimelineEvent::Arrive(Packed::new(&object)));
    }
    cluster.timeline.add(at(DAY), TimelineEvent::End { kind: "Pod".into(), key: "default/first".into() });
    cluster
}

#[test]
fn each_event_happens_at_its_own_time() {
    let mut cluster = cluster();
    cluster.run_to_end();
    assert_eq!(cluster.violation(), None);
    let expected = [
        "10 default/first bound to a",
        "86400 default/second bound to a",
        "172800 default/urgent nominated to a",
        "172800 default/second evicted for default/urgent",
        "172830 default/urgent bound to a",
    ];
    assert_eq!(decisions(&cluster), expected);
}

#[test]
fn a_limited_run_leaves_later_events_for_the_next() {
    let mut cluster = cluster();
    cluster.run_for(SignedDuration::from_secs(19));
    assert_eq!(decisions(&cluster), ["10 default/first bound to a"]);
    assert_eq!(cluster.pod("default/second"), None);
    cluster.run_for(SignedDuration::from_secs(1));
    assert!(cluster.pod("default/second").is_some());
}

#[test]
fn a_sink_takes_the_entries_in_place_of_the_log() {
    let (mut cluster, (sender, binds)) = (cluster(), mpsc::channel());
    cluster.sink = Some(Box::new(move |time, entry| {
        if let Entry::Engine(EngineEvent::Bound { .. }) = entry {
            sender.send(time).unwrap();
        }
    }));
    cluster.run_to_end();
    assert_eq!(Vec::from_iter(binds.try_iter()), [10, DAY, 2 * DAY + 30].map(at));
    assert!(cluster.log.is_empty());
}
