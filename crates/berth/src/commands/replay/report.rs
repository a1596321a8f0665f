//! The form of `berth replay -o json`. Times are seconds on the scale of the history's `submit`.

use std::{collections::BTreeMap, time::Duration};

use berth_core::{model::Name, protocol::EvictionReason};
use berth_objects::manifest::Problem;
use berth_sim::replay::{self, Fate};
use serde::Serialize;
use serde_json::Number;

use super::figures::{Figures, Trial};

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    first: Option<Outcome<'a>>,
    /// The same under the second configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    compared: Option<Outcome<'a>>,
    problems: &'a [Problem],
}

#[derive(Serialize)]
struct Outcome<'a> {
    config: &'a str,
    summary: Summary<'a>,
    jobs: Vec<Job<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    #[serde(flatten)]
    all: Figures,
    /// A job with at least this many GPUs is large.
    large_from: u64,
    idle_reserved_gpu_hours: f64,
    /// By the reason of the evictions.
    gpu_hours_lost_by_reason: BTreeMap<EvictionReason, f64>,
    queues: Vec<Queue<'a>>,
}

#[derive(Serialize)]
struct Queue<'a> {
    queue: Option<&'a Name>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Job<'a> {
    job: &'a str,
    queue: Option<&'a Name>,
    runs: Vec<Run<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<&'a str>,
}

#[derive(Serialize)]
struct Run<'a> {
    start: Number,
    end: Number,
    nodes: &'a [Name],
    #[serde(skip_serializing_if = "Option::is_none")]
    evicted: Option<EvictionReason>,
}

impl<'a> Report<'a> {
    pub fn new(trials: &'a [Trial], origin: f64, problems: &'a [Problem]) -> Self {
        let mut outcomes = trials.iter().map(|trial| Outcome::new(trial, origin));
        Self { first: outcomes.next(), compared: outcomes.next(), problems }
    }
}

impl<'a> Outcome<'a> {
    fn new(trial: &'a Trial, origin: f64) -> Self {
        let seconds = |time: Duration| {
            let millis = (origin * 1000.0).round() as u64 + time.as_millis() as u64;
            Number::from_f64(millis as f64 / 1000.0)
                .filter(|_| !millis.is_multiple_of(1000))
                .unwrap_or((millis / 1000).into())
        };
        let run = |run: &'a replay::Run| Run {
            start: seconds(run.start),
            end: seconds(run.end),
            nodes: &run.nodes,
            evicted: run.evicted,
        };
        let job = |(job, fate): (&'a replay::Job, &'a Fate)| Job {
            job: &job.name,
            queue: fate.queue.as_ref(),
            runs: fate.runs.iter().map(run).collect(),
            unfinished: fate.unfinished.as_deref(),
        };
        let (queues, all) = trial.figures();
        let queues = queues.into_iter().map(|(queue, figures)| Queue { queue, figures }).collect();
        let summary = Summary {
            all,
            large_from: trial.large,
            idle_reserved_gpu_hours: trial.replayed.idle_reserved,
            gpu_hours_lost_by_reason: trial.lost_by_reason(),
            queues,
        };
        Self { config: &trial.name, summary, jobs: trial.all().into_iter().map(job).collect() }
    }
}
