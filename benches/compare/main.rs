//! Compares berth with kube-scheduler on a real etcd and kube-apiserver. `benches/run` builds and runs it,
//! and `docs/performance.md` gives the method.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a run fails")]

#[path = "comparison.rs"] // So that its modules are found beside it, here and in the tests.
mod comparison;
mod harness;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let options = comparison::Options::parse();
    harness::exit_status(|| {
        let report = comparison::run(&options);
        print!("{}", report.render(options.output));
        report.faults()
    })
}
