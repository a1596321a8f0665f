//! Compares berth with kube-scheduler on a real etcd and kube-apiserver. `benches/run` builds and runs it,
//! and `docs/performance.md` gives the method.

use std::process::ExitCode;

use berth_e2e::compare;
use clap::Parser;

fn main() -> ExitCode {
    let options = compare::Options::parse();
    compare::exit_status(|| {
        let report = compare::run(&options);
        print!("{}", report.render(options.output));
        report.faults()
    })
}
