//! The engine alone: `cargo bench -p berth-core --bench engine -- plain/5000$`

mod cluster;
mod days;
mod objects;
mod workloads;

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    time_workloads(&mut criterion);
    time_plans(&mut criterion);
    time_bad_days(&mut criterion);
    criterion.final_summary();
}

fn time_workloads(criterion: &mut Criterion) {
    for workload in &workloads::ALL {
        let mut group = criterion.benchmark_group(workload.name);
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::Elements(workload.pods_per_round as u64));
        for nodes in [500, 5_000, 50_000] {
            // Built on first use, so that a filter skips it.
            let mut run = None;
            group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
                let run = run.get_or_insert_with(|| workloads::Run::new(workload, nodes));
                bencher.iter_custom(|rounds| (0..rounds).map(|_| run.round()).sum());
            });
        }
    }
}

fn time_plans(criterion: &mut Criterion) {
    for workload in workloads::ALL.iter().filter(|workload| workload.name == "gang-rack") {
        let mut group = criterion.benchmark_group("gang-rack-plan");
        group.sampling_mode(SamplingMode::Flat);
        for nodes in [500, 5_000] {
            let mut run = None;
            group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
                let run = run.get_or_insert_with(|| workloads::Run::new(workload, nodes));
                bencher.iter_custom(|rounds| (0..rounds).map(|_| run.longest_call()).sum());
            });
        }
    }
}

fn time_bad_days(criterion: &mut Criterion) {
    for day in &days::ALL {
        let mut group = criterion.benchmark_group(format!("days/{}", day.name));
        group.sampling_mode(SamplingMode::Flat);
        for nodes in [500, 5_000] {
            let mut run = None;
            group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
                let run = run.get_or_insert_with(|| days::Run::new(day, nodes));
                bencher.iter_custom(|events| (0..events).map(|_| run.event()).sum());
            });
            if let Some(mut run) = run {
                run.interrupt();
                println!("{run}\n");
            }
        }
    }
}
