//! The gateway's worked example, with a real kubelet and real containers.

pub mod cold_start;
mod example;
mod node;
pub mod rollout;
mod runtime;

use std::thread;

use self::{
    cold_start::first_sight,
    example::{Example, ask},
};
use crate::harness::*;

tests![a_request_preempts_one_filler_which_returns_when_the_server_sleeps, a_burst_at_zero_is_answered];

fn a_request_preempts_one_filler_which_returns_when_the_server_sleeps() {
    let example = Example::start();
    let fillers = example.has_ready("filler", 2);
    assert!(example.pods("model-server").is_empty());

    let server = ask(example.port);

    assert_eq!(example.has_ready("model-server", 1)[0].name(), server);
    let victims = example.cluster.victims();
    let (evicted, spared): (Vec<_>, Vec<_>) = fillers.iter().partition(|pod| victims == [pod.name()]);
    assert_eq!(evicted.len(), 1, "{victims:?}");
    example.cluster.event(evicted[0], "Preempted");
    let replacement = wait_for("the filler is replaced", || {
        example.pods("filler").into_iter().find(|pod| pod.name() != spared[0].name())
    });
    eventually("the replacement waits", || {
        example.cluster.pod(replacement.name()).condition("PodScheduled")["reason"] == "WaitingForRoom"
    });

    example.returns_to_zero();

    let running = example.has_ready("filler", 2);
    for filler in [spared[0], &replacement] {
        assert!(running.iter().any(|pod| pod.uid() == filler.uid()), "{} does not run", filler.name());
    }
    assert_eq!(example.cluster.victims(), victims);
}

fn a_burst_at_zero_is_answered() {
    let example = Example::start();
    example.remove_fillers();
    assert!(example.pods("model-server").is_empty());

    let port = example.port;
    let clients: Vec<_> = (0..100).map(|_| thread::spawn(move || ask(port))).collect();
    let answers: Vec<_> = clients.into_iter().map(|client| client.join().unwrap()).collect();

    assert_eq!(answers, [example.has_ready("model-server", 1)[0].name(); 100]);
    let exit = first_sight(&example.cluster.api, "v1", "Pod", |pod| pod["status"]["phase"] == "Succeeded");
    example.returns_to_zero();
    RUNTIME.block_on(exit).expect("the server stops gracefully");
}
