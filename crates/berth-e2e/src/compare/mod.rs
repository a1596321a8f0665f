//! Compares berth with kube-scheduler: the options, and the order of the measurements.

pub mod audit;
mod chart;
pub mod contestant;
pub mod docs;
mod measure;
pub mod report;
mod traffic;
pub mod usage;
pub mod workload;

use std::{
    panic::{UnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, ValueEnum};
use contestant::Contestant;
use report::{Format, Report, Section};
use workload::{Kind, Workload};

use crate::harness::{ControlPlane, Missing};

/// Compares berth with kube-scheduler, and with the API server's own pace. Needs Linux.
#[derive(Parser)]
#[command(bin_name = "benches/run", args_override_self = true)]
#[command(after_help = "Example:\n  benches/run basic spread --scale 0.2 --chart chart.svg")]
pub struct Options {
    /// All of them by default
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Kind>,
    /// The berth binary; benches/run builds one
    #[arg(long, value_name = "FILE", value_parser = file)]
    berth: PathBuf,
    /// Multiplies the numbers of nodes and pods; from 0.01 to 10
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
    /// Measures only these
    #[arg(long, value_name = "CONTESTANT", value_delimiter = ',')]
    only: Vec<Contestant>,
    /// Also draws the figures, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Also times the engine and the gateway, and rewrites the figures of the README and docs/performance.md
    #[arg(long, conflicts_with_all = ["workloads", "scale", "only", "chart"])]
    docs: bool,
    /// How to print the figures
    #[arg(short, long, value_name = "FORMAT", default_value = "markdown")]
    pub output: Format,
}

pub fn run(options: &Options) -> Report {
    let sections = chosen(&options.workloads).iter().map(|&kind| compare(kind, options)).collect();
    let mut report = Report { scale: options.scale, workloads: sections, write_fault: None };
    if report.faults().is_empty() {
        report.write_fault = match &options.chart {
            Some(path) => docs::write(path, &chart::draw(&report)).err(),
            None if options.docs => {
                let checkout = Path::new(crate::repo_path!(""));
                docs::rewrite(checkout, &report)
                    .and_then(|()| docs::rewrite_others(checkout, &options.berth))
                    .err()
            }
            None => None,
        };
    }
    report
}

fn compare(kind: Kind, options: &Options) -> Section {
    let workload = Workload::generate(kind, options.scale);
    eprintln!("{kind}: creating {workload}");
    let mut control_plane = ControlPlane::start();
    traffic::create(&control_plane.api, &workload);
    let backup = control_plane.back_up();

    let takes_part = |&&contestant: &&Contestant| contestant != Contestant::Ceiling || kind != Kind::Preempt;
    let results = chosen(&options.only).iter().filter(takes_part).map(|&contestant| {
        control_plane.restore(&backup);
        let figures = measure::measure(&control_plane, &workload, contestant, &options.berth);
        eprintln!(
            "{kind}: {contestant} took {:.1} s, and this driver {:.1} CPU seconds",
            figures.all_bound_seconds, figures.driver_cpu_seconds
        );
        figures
    });
    Section { workload: kind, description: workload.to_string(), results: results.collect() }
}

fn chosen<T: ValueEnum>(named: &[T]) -> &[T] {
    if named.is_empty() { T::value_variants() } else { named }
}

fn file(text: &str) -> Result<PathBuf, &'static str> {
    std::fs::canonicalize(text).ok().filter(|path| path.is_file()).ok_or("no such file")
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.01..=10.0).contains(scale)).ok_or("expected a number from 0.01 to 10")
}

/// A value as it is spelled on the command line.
fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}

/// Runs a comparison that returns its faults. The exit status is 1 if there are any, and 2 if it could not
/// run.
pub fn exit_status(compare: impl FnOnce() -> Vec<String> + UnwindSafe) -> ExitCode {
    match catch_unwind(compare) {
        Ok(faults) => {
            faults.iter().for_each(|fault| eprintln!("error: {fault}"));
            ExitCode::from(u8::from(!faults.is_empty()))
        }
        Err(cause) => {
            if let Some(Missing(program)) = cause.downcast_ref() {
                eprintln!("error: {program} is not installed; docs/performance.md says what is needed");
            }
            ExitCode::from(2)
        }
    }
}
