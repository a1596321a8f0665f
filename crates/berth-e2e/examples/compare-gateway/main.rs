//! Compares `berth gateway` with nginx, in front of one backend. `benches/gateway/run` builds and runs it,
//! and `docs/performance.md` gives the method.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a run fails")]

mod load;
mod report;
mod servers;

use std::{num::NonZeroU32, path::PathBuf, process::ExitCode};

use berth_e2e::{
    compare::{exit_status, usage},
    harness,
};
use clap::Parser;

use self::{
    load::Load,
    report::{Format, Report},
    servers::Server,
};

/// Compare berth gateway with nginx as a plain reverse proxy
#[derive(Parser)]
#[command(bin_name = "benches/gateway/run", args_override_self = true)]
#[command(after_help = "Example:\n  benches/gateway/run --rounds 3 --connections 256 -o json")]
struct Options {
    /// The berth binary; without this flag, benches/gateway/run builds one in release
    #[arg(long, value_name = "FILE")]
    berth: PathBuf,
    /// How often each server is measured
    #[arg(long, default_value = "5")]
    rounds: NonZeroU32,
    /// The length of one measurement
    #[arg(long, default_value = "5")]
    seconds: NonZeroU32,
    /// The connections that wrk keeps busy
    #[arg(long, default_value = "64")]
    connections: NonZeroU32,
    /// The worker threads of each proxy [default: one for each core]
    #[arg(long)]
    workers: Option<NonZeroU32>,
    #[arg(short, long, value_enum, default_value_t = Format::Markdown)]
    output: Format,
}

fn main() -> ExitCode {
    let options = Options::parse();
    exit_status(|| {
        let report = compare(&options);
        print!("{}", report.render(options.output));
        report.faults()
    })
}

fn compare(options: &Options) -> Report {
    assert!(options.berth.is_file(), "--berth: {} is not a file", options.berth.display());
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let workers = options.workers.map_or(cores, u32::from);
    // With a thread for every two cores, wrk and the backend leave room for the proxy.
    let threads = cores.div_ceil(2).min(options.connections.get());
    let load = Load { threads, connections: options.connections.get(), seconds: options.seconds.get() };

    let control_plane = harness::ControlPlane::start();
    let backend = Server::backend(threads);
    let nginx = Server::nginx(&backend, workers, load.connections);
    let gateway = Server::gateway(&backend, workers, &options.berth, &control_plane);
    let servers = [gateway, nginx, backend];

    // A warm-up run opens the connections to the backend, so that no round pays for them.
    servers.iter().for_each(|server| _ = Load { seconds: 1, ..load }.measure(server));
    let mut samples = servers.each_ref().map(|server| (server.name, Vec::new()));
    for round in 1..=options.rounds.get() {
        // The proxies take turns to go first.
        for index in if round % 2 == 1 { [0, 1, 2] } else { [1, 0, 2] } {
            let sample = load.measure(&servers[index]);
            eprintln!("round {round}: {} {:.0} requests/s", servers[index].name, sample.requests_per_second);
            samples[index].1.push(sample);
        }
    }
    Report::new(cores, workers, load, samples)
}
