//! End-to-end tests: the berth binary against a real etcd and kube-apiserver. `tests/run` runs them.
//!
//! A test is a plain function, named in the `tests!` list at the top of its file.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a test fails")]

mod auditor;
mod autopilot;
mod benchmark;
mod budgets;
mod configuration;
mod convert;
mod cycle;
mod devices;
mod differential;
mod docs;
mod election;
mod evictions;
mod explain;
mod faults;
mod fence;
mod freshness;
mod gangs;
mod gateway;
mod install;
mod kubectl;
mod logs;
mod monitoring;
mod neighbours;
mod pools;
mod preemption;
mod prometheus;
mod protobuf;
mod queues;
mod real_node;
mod reservations;
mod scale;
mod scheduling;
mod shadow;
mod simulate;
mod snapshot;
mod soak;
mod status;
mod tenants;
mod topology;
mod volumes;
mod webhook;

use berth_e2e::harness;

fn main() -> std::process::ExitCode {
    harness::run(&[
        auditor::TESTS,
        autopilot::TESTS,
        benchmark::TESTS,
        budgets::TESTS,
        configuration::TESTS,
        convert::TESTS,
        cycle::audit::TESTS,
        cycle::drains::TESTS,
        cycle::examples::TESTS,
        cycle::interruptions::TESTS,
        cycle::providers::TESTS,
        cycle::successors::TESTS,
        devices::TESTS,
        differential::TESTS,
        docs::TESTS,
        election::TESTS,
        evictions::TESTS,
        explain::TESTS,
        faults::backlog::TESTS,
        faults::bursts::TESTS,
        faults::crashes::TESTS,
        faults::late_writes::TESTS,
        faults::lost_replies::TESTS,
        faults::refusals::TESTS,
        faults::rival::TESTS,
        faults::unreadable::TESTS,
        faults::vanishing::TESTS,
        faults::watches::TESTS,
        fence::TESTS,
        freshness::TESTS,
        gangs::TESTS,
        gateway::limits::TESTS,
        gateway::protocols::TESTS,
        gateway::routing::TESTS,
        gateway::opting_in::TESTS,
        gateway::replicas::TESTS,
        gateway::scaling::TESTS,
        gateway::stalls::TESTS,
        install::TESTS,
        kubectl::TESTS,
        logs::TESTS,
        monitoring::TESTS,
        neighbours::TESTS,
        pools::TESTS,
        preemption::TESTS,
        prometheus::TESTS,
        protobuf::TESTS,
        queues::TESTS,
        real_node::TESTS,
        real_node::rollout::TESTS,
        real_node::cold_start::TESTS,
        reservations::TESTS,
        scale::TESTS,
        scheduling::TESTS,
        shadow::TESTS,
        simulate::TESTS,
        status::TESTS,
        snapshot::TESTS,
        soak::TESTS,
        tenants::TESTS,
        topology::TESTS,
        volumes::TESTS,
        webhook::TESTS,
    ])
}
