//! Sums up what has become of the jobs, for each queue and in all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use berth_core::{
    model::{Amount, Name, QuotaResource},
    protocol::EvictionReason,
};
use berth_sim::replay::{Fate, Job, Replayed, Run};
use serde::Serialize;

/// The history under one configuration.
pub struct Trial<'a> {
    pub name: String,
    pub jobs: &'a [Job],
    pub replayed: Replayed,
    pub restart_cost: Duration,
    /// A job with at least this many GPUs is large.
    pub large: u64,
}

/// Some jobs, each with what has become of it.
pub type Jobs<'a> = Vec<(&'a Job, &'a Fate)>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub jobs: usize,
    /// The jobs that never ran to their end. They have no delay.
    pub unfinished: usize,
    pub delay: Option<Spread>,
    pub large_jobs: usize,
    pub delay_of_large: Option<Spread>,
    /// Until its first start, for a job whose queue's unfinished jobs, with it, asked for no more GPUs than the quota.
    pub wait_within_quota: Option<Spread>,
    /// The queue's quota of GPUs, or all the cluster's.
    pub gpus: Option<Amount>,
    /// On average, from the first submission until the last job has ended.
    pub gpus_used: f64,
    pub gpu_hours: f64,
    /// How many runs were cut short, and the GPU-hours of those runs and of starting again.
    pub evictions: usize,
    pub gpu_hours_lost: f64,
}

/// In seconds.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub median: f64,
    pub p99: f64,
}

impl Spread {
    pub fn of(times: impl Iterator<Item = Duration>) -> Option<Self> {
        let mut seconds: Vec<_> = times.map(|time| time.as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        let percentile =
            |percent: usize| seconds.get((seconds.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(Self {
            median: percentile(50)?,
            p99: percentile(99)?,
            mean: seconds.iter().sum::<f64>() / seconds.len() as f64,
        })
    }
}

/// How much later the job has ended than if it had started at once and never been evicted.
pub fn delay(&(job, fate): &(&Job, &Fate)) -> Option<Duration> {
    let last = fate.runs.last().filter(|_| fate.unfinished.is_none())?;
    Some(last.end.saturating_sub(job.submit + job.run_time(Duration::ZERO)))
}

fn gpu_hours((job, run): (&Job, &Run), longer: Duration) -> f64 {
    job.total_gpus() as f64 * (run.end.saturating_sub(run.start) + longer).as_secs_f64() / 3600.0
}

impl Trial<'_> {
    pub fn all(&self) -> Jobs<'_> {
        self.jobs.iter().zip(&self.replayed.fates).collect()
    }

    /// `None` has the jobs that are in no queue.
    pub fn by_queue(&self) -> BTreeMap<Option<&Name>, Jobs<'_>> {
        let mut by_queue = BTreeMap::<_, Jobs>::new();
        for (job, fate) in self.all() {
            by_queue.entry(fate.queue.as_ref()).or_default().push((job, fate));
        }
        by_queue
    }

    /// From the first submission until the last job has ended.
    pub fn length(&self) -> Duration {
        self.replayed.fates.iter().filter_map(|fate| Some(fate.runs.last()?.end)).max().unwrap_or_default()
    }

    pub fn gpu_quota(&self, queue: Option<&Name>) -> Option<Amount> {
        let report = self.replayed.queues.iter().find(|report| Some(&report.name) == queue)?;
        let gpus = QuotaResource::Resource(self.replayed.gpus.0.clone());
        report.resources.iter().find(|it| it.resource == gpus).map(|it| it.quota / gpus.unit())
    }

    /// The figures of each queue, and of all the jobs.
    pub fn figures(&self) -> (BTreeMap<Option<&Name>, Figures>, Figures) {
        let (mut queues, mut all_waits, length) = (BTreeMap::new(), Vec::new(), self.length());
        for (queue, jobs) in self.by_queue() {
            let quota = self.gpu_quota(queue);
            let waits = quota.map(|quota| waits_within_quota(&jobs, quota)).unwrap_or_default();
            queues.insert(queue, self.sum_up(&jobs, quota, &waits, length));
            all_waits.extend(waits);
        }
        (queues, self.sum_up(&self.all(), Some(self.replayed.gpus.1), &all_waits, length))
    }

    /// In GPU-hours.
    pub fn lost_by_reason(&self) -> BTreeMap<EvictionReason, f64> {
        let mut lost = BTreeMap::new();
        for (job, run) in
            self.all().into_iter().flat_map(|(job, fate)| fate.runs.iter().map(move |run| (job, run)))
        {
            if let Some(reason) = run.evicted {
                *lost.entry(reason).or_default() += gpu_hours((job, run), self.restart_cost);
            }
        }
        lost
    }

    fn sum_up(&self, jobs: &Jobs, gpus: Option<Amount>, waits: &[Duration], length: Duration) -> Figures {
        let runs = || jobs.iter().flat_map(|&(job, fate)| fate.runs.iter().map(move |run| (job, run)));
        let (evicted, large) = (
            runs().filter(|(_, run)| run.evicted.is_some()),
            jobs.iter().filter(|(job, _)| job.total_gpus() >= self.large),
        );
        let used = runs().map(|run| gpu_hours(run, Duration::ZERO)).fold(0.0, |sum, hours| sum + hours);
        Figures {
            jobs: jobs.len(),
            unfinished: jobs.iter().filter(|(_, fate)| fate.unfinished.is_some()).count(),
            delay: Spread::of(jobs.iter().filter_map(delay)),
            large_jobs: large.clone().count(),
            delay_of_large: Spread::of(large.filter_map(delay)),
            wait_within_quota: Spread::of(waits.iter().copied()),
            gpus,
            gpus_used: if length.is_zero() { 0.0 } else { used * 3600.0 / length.as_secs_f64() },
            gpu_hours: used,
            evictions: evicted.clone().count(),
            gpu_hours_lost: evicted
                .map(|run| gpu_hours(run, self.restart_cost))
                .fold(0.0, |sum, hours| sum + hours),
        }
    }
}

fn waits_within_quota(jobs: &Jobs, quota: Amount) -> Vec<Duration> {
    let mut by_submission = jobs.clone();
    by_submission.sort_by_key(|(job, _)| job.submit);
    let (mut unfinished, mut asked, mut waits) = (BinaryHeap::new(), 0, Vec::new());
    for (job, fate) in by_submission {
        let Some((first, last)) = fate.runs.first().zip(fate.runs.last()) else { continue };
        while let Some(&Reverse((end, gpus))) = unfinished.peek()
            && end <= job.submit
        {
            asked -= gpus;
            unfinished.pop();
        }
        unfinished.push(Reverse((last.end, Amount::from(job.total_gpus()))));
        asked += Amount::from(job.total_gpus());
        waits.extend((asked <= quota).then(|| first.start.saturating_sub(job.submit)));
    }
    waits
}
