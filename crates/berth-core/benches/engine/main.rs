//! The engine alone: `cargo bench -p berth-core --bench engine -- plain/5000$`
//!
//! It ends with the means as Markdown tables, which `benches/run --docs` puts in the docs.

mod cluster;
mod days;
mod objects;
mod reclaim;
mod workloads;

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode};

const SIZES: [usize; 3] = [500, 5_000, 50_000];

fn main() {
    let criterion = &mut Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let tables = [time_workloads(criterion), time_plans(criterion), time_bad_days(criterion)];
    criterion.final_summary();
    println!("{}", tables.join("\n"));
}

fn time_workloads(criterion: &mut Criterion) -> String {
    let mut table = head(&["Workload", "500 nodes", "5,000", "50,000"]);
    for workload in &workloads::ALL {
        let start = |nodes| workloads::Run::new(workload, nodes);
        let means = SIZES.map(|nodes| time(criterion, workload.name, nodes, start, workloads::Run::round));
        table += &row(workload.name, workload.about, &means.map(|timed| timed.map(|(mean, _)| mean)));
    }
    table
}

fn time_plans(criterion: &mut Criterion) -> String {
    let start = |nodes| workloads::Run::new(&workloads::GANG_IN_RACK, nodes);
    let in_rack = [500, 5_000]
        .map(|nodes| Some(time(criterion, "rack-plan", nodes, start, workloads::Run::longest_call)?.0));
    let reclaim = [500, 1_000].map(|nodes| {
        Some(time(criterion, "reclaim-plan", nodes, |_| (), |()| reclaim::time_to_plan(nodes))?.0)
    });
    head(&["One plan", "500 nodes", "1,000", "5,000"])
        + &row("rack-plan", "64 members preempt within one rack", &[in_rack[0], None, in_rack[1]])
        + &row(
            "reclaim-plan",
            "a gang reclaims half of the nodes from 99 queues",
            &[reclaim[0], reclaim[1], None],
        )
}

fn time_bad_days(criterion: &mut Criterion) -> String {
    let mut table =
        head(&["Scenario, on 5,000 nodes", "One event", "An urgent pod meanwhile", "The longest call"]);
    for day in &days::ALL {
        let (name, start) = (format!("days/{}", day.name), |nodes| days::Run::new(day, nodes));
        let [_, figures] = [500, 5_000].map(|nodes| {
            let (mean, mut run) = time(criterion, &name, nodes, start, days::Run::event)?;
            Some([mean, run.interrupt(), run.longest_call()])
        });
        table += &row(day.name, day.about, &figures.map_or([None; 3], |figures| figures.map(Some)));
    }
    table
}

/// The mean of the times that `round` returns, and its state. `None` if a filter skips the benchmark.
fn time<Run>(
    criterion: &mut Criterion,
    name: &str,
    nodes: usize,
    start: impl Fn(usize) -> Run,
    round: impl Fn(&mut Run) -> Duration,
) -> Option<(Duration, Run)> {
    let (mut run, mut total, mut rounds) = (None, Duration::ZERO, 0);
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
        let run = run.get_or_insert_with(|| start(nodes));
        bencher.iter_custom(|count| {
            let took = (0..count).map(|_| round(run)).sum();
            (total, rounds) = (total + took, rounds + count as u32);
            took
        });
    });
    Some((total.checked_div(rounds)?, run?))
}

fn head(titles: &[&str]) -> String {
    format!("| {} |\n|---|{}\n", titles.join(" | "), "--:|".repeat(titles.len() - 1))
}

/// Empty if nothing was timed.
fn row(name: &str, about: &str, times: &[Option<Duration>]) -> String {
    let cells: Vec<_> =
        times.iter().map(|time| time.map(|it| format!("{it:.1?}")).unwrap_or_default()).collect();
    if times.iter().all(Option::is_none) {
        String::new()
    } else {
        format!("| `{name}`: {about} | {} |\n", cells.join(" | "))
    }
}
