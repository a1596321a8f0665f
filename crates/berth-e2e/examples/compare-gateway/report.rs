//! The medians of the rounds, as a table or as JSON.

use serde::Serialize;

use crate::load::{Load, Sample};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Markdown,
    Json,
}

#[derive(Serialize)]
pub struct Report {
    cores: u32,
    workers: u32,
    load: Load,
    /// The gateway's median requests/s over nginx's.
    ratio: f64,
    results: [Row; 3],
}

#[derive(Serialize)]
struct Row {
    server: &'static str,
    /// The median of each figure, except that errors are summed over all rounds.
    summary: Sample,
    rounds: Vec<Sample>,
}

impl Row {
    fn new((server, rounds): (&'static str, Vec<Sample>)) -> Self {
        let median = |figure: fn(&Sample) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
        };
        let summary = Sample {
            requests_per_second: median(|sample| sample.requests_per_second),
            p50_milliseconds: median(|sample| sample.p50_milliseconds),
            p99_milliseconds: median(|sample| sample.p99_milliseconds),
            cpu_seconds: median(|sample| sample.cpu_seconds),
            cpu_microseconds_per_request: median(|sample| sample.cpu_microseconds_per_request),
            errors: rounds.iter().map(|sample| sample.errors).sum(),
        };
        Self { server, summary, rounds }
    }

    fn line(&self) -> String {
        let Self { server, summary, .. } = self;
        format!(
            "| {server} | {:.0} | {:.2} ms | {:.2} ms | {:.2} | {:.1} µs | {} |\n",
            summary.requests_per_second,
            summary.p50_milliseconds,
            summary.p99_milliseconds,
            summary.cpu_seconds,
            summary.cpu_microseconds_per_request,
            summary.errors,
        )
    }
}

impl Report {
    /// The gateway's samples come first, and nginx's second.
    pub fn new(cores: u32, workers: u32, load: Load, samples: [(&'static str, Vec<Sample>); 3]) -> Self {
        let results = samples.map(Row::new);
        let ratio = results[0].summary.requests_per_second / results[1].summary.requests_per_second;
        Self { cores, workers, load, ratio, results }
    }

    pub fn faults(&self) -> Vec<String> {
        let failed = self.results.iter().filter(|row| row.summary.errors > 0);
        failed.map(|row| format!("{}: {} requests failed", row.server, row.summary.errors)).collect()
    }

    pub fn render(&self, format: Format) -> String {
        let Self { cores, workers, load: Load { connections, seconds, .. }, ratio, results } = self;
        match format {
            Format::Json => serde_json::to_string_pretty(self).unwrap() + "\n",
            Format::Markdown => format!(
                "Cores: {cores}. Workers of each proxy: {workers}. Connections: {connections}. \
                 Medians of {} × {seconds} s.\n\n\
                 | | Requests/s | Latency, p50 | p99 | CPU seconds | CPU per request | Errors |\n\
                 |---|---|---|---|---|---|---|\n\
                 {}\n\
                 The gateway makes {:.1}% of nginx's requests/s.\n",
                results[0].rounds.len(),
                String::from_iter(results.iter().map(Row::line)),
                ratio * 100.0,
            ),
        }
    }
}
