//! Compares berth with kube-scheduler on a real etcd and kube-apiserver. `benches/run` builds and runs it,
//! and `docs/performance.md` gives the method.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a run fails")]

#[path = "comparison.rs"] // So that its modules are found beside it, here and in the tests.
mod comparison;
mod harness;

use std::panic::catch_unwind;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let options = comparison::Options::parse();
    match catch_unwind(|| comparison::run(&options)) {
        Ok(report) => {
            print!("{}", report.render(options.output));
            let faults = report.faults();
            faults.iter().for_each(|fault| eprintln!("error: {fault}"));
            ExitCode::from(u8::from(!faults.is_empty()))
        }
        Err(cause) => {
            if let Some(harness::Missing(program)) = cause.downcast_ref() {
                eprintln!(
                    "error: {program} is not installed; benches/run installs it with micromamba or conda"
                );
            }
            ExitCode::from(2)
        }
    }
}
