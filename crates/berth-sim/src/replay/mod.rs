//! Runs a history of jobs through the engine, on the simulator's timeline.
//!
//! A job's pods are created when it is submitted, and removed once it has run for its duration. When all the pods of an
//! evicted job have gone, it gets new ones and starts again from nothing.

mod job;

use std::{collections::HashMap, time::Duration};

use berth_core::{
    EngineEvent,
    model::{Amount, Key, Name, QueueReport},
    plugins::gpu,
    protocol::EvictionReason,
};
use berth_objects::{manifest::Packed, raw};
use jiff::Timestamp;

pub use self::job::Job;
use self::job::PodFactory;
use crate::cluster::{Cluster, Entry, MAX_IDLE_WAITS, TimelineEvent};

/// A job that is evicted this often is given up, so that a replay ends whatever the policy does.
const MAX_RUNS: usize = 1000;

pub struct Replayed {
    /// One for each job, in their order.
    pub fates: Vec<Fate>,
    pub queues: Vec<QueueReport>,
    /// The resource that the jobs' GPUs are, and how much of it the nodes have.
    pub gpus: (Name, Amount),
    /// The GPU-hours for which reserved GPUs stood idle.
    pub idle_reserved: f64,
}

/// What has become of a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fate {
    pub queue: Option<Name>,
    pub runs: Vec<Run>,
    /// Why it never ran to its end.
    pub unfinished: Option<String>,
}

/// Times count from the start of the history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub start: Duration,
    pub end: Duration,
    /// The node of each pod.
    pub nodes: Vec<Name>,
    pub evicted: Option<EvictionReason>,
}

/// The pods that a job has now.
struct Attempt {
    pods: Vec<Key>,
    run: Run,
    departed: usize,
}

struct Replay<'a> {
    cluster: Cluster,
    factory: PodFactory,
    jobs: &'a [Job],
    restart_cost: Duration,
    origin: Timestamp,
    fates: Vec<Fate>,
    /// By the job's position.
    attempts: HashMap<usize, Attempt>,
    /// The position of each pod's job, by the pod's name.
    owners: HashMap<Name, usize>,
    finished: usize,
    idle_reserved: f64,
}

/// An evicted job runs for `restart_cost` longer when it starts again. `progress` is told how many jobs have finished.
pub fn replay(
    mut cluster: Cluster,
    scheduler_name: Name,
    jobs: &[Job],
    restart_cost: Duration,
    progress: impl Fn(usize),
) -> Replayed {
    cluster.settle();
    cluster.reports_paused = true;
    let (factory, origin) = (PodFactory::new(&cluster, scheduler_name), cluster.store.now());
    let (fates, (attempts, owners)) = (vec![Fate::default(); jobs.len()], Default::default());
    let mut replay = Replay {
        cluster,
        factory,
        jobs,
        restart_cost,
        origin,
        fates,
        attempts,
        owners,
        finished: 0,
        idle_reserved: 0.0,
    };
    replay.run(progress);
    replay.explain_unfinished();
    let queues = replay.cluster.snapshot().queue_reports().collect();
    Replayed { fates: replay.fates, queues, gpus: replay.factory.gpus, idle_reserved: replay.idle_reserved }
}

impl Replay<'_> {
    fn run(&mut self, progress: impl Fn(usize)) {
        let mut arrivals: Vec<_> = (0..self.jobs.len()).collect();
        arrivals.sort_by_key(|&job| self.jobs[job].submit);
        let (mut arrivals, mut latest, mut idle_waits) = (arrivals.into_iter().peekable(), Duration::ZERO, 0);
        while self.finished < self.jobs.len() && idle_waits < MAX_IDLE_WAITS {
            // Only the next arrivals are on the timeline, so that a long history takes little memory.
            let now = self.now();
            while let Some(job) = arrivals.next_if(|&job| latest <= now || self.jobs[job].submit == latest) {
                latest = self.jobs[job].submit;
                self.submit(job, latest);
            }
            let idle_gpus = gpu::idle_reserved(self.cluster.snapshot());
            let Some(has_progressed) = self.cluster.run_to_next() else { return };
            self.idle_reserved += idle_gpus * (self.now() - now).as_secs_f64() / 3600.0;
            let is_idle = !has_progressed && self.cluster.timeline.is_empty();
            idle_waits = if is_idle { idle_waits + 1 } else { 0 };
            for (_, entry) in std::mem::take(&mut self.cluster.log) {
                self.observe(entry);
            }
            progress(self.finished);
        }
    }

    fn now(&self) -> Duration {
        self.cluster.store.now().duration_since(self.origin).unsigned_abs()
    }

    fn schedule(&mut self, time: Duration, event: TimelineEvent) {
        self.cluster.timeline.add(self.origin.checked_add(time).unwrap_or(Timestamp::MAX), event);
    }

    fn submit(&mut self, job: usize, time: Duration) {
        let mut pods = Vec::new();
        for pod in self.factory.pods(&self.jobs[job], &format!("job-{job}-{}", self.fates[job].runs.len())) {
            pods.push(Key::new(raw::namespace(&pod), raw::name(&pod)));
            self.owners.insert(raw::name(&pod).into(), job);
            self.schedule(time, TimelineEvent::Arrive(Packed::new(&pod)));
        }
        self.attempts.insert(job, Attempt { pods, run: Run::default(), departed: 0 });
    }

    fn observe(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Engine(EngineEvent::Bound { pod, node, .. }) => {
                self.bound(*self.owners.get(&pod.key.name)?, node)
            }
            Entry::Engine(EngineEvent::Evicted(eviction)) => {
                self.attempts.get_mut(self.owners.get(&eviction.victim.key.name)?)?.run.evicted =
                    Some(eviction.reason);
                Some(())
            }
            Entry::Left(pod) => self.owners.remove(raw::name(&pod)).and_then(|job| self.left(job)),
            _ => None,
        }
    }

    fn bound(&mut self, job: usize, node: Name) -> Option<()> {
        let (now, attempt) = (self.now(), self.attempts.get_mut(&job)?);
        attempt.run.nodes.push(node);
        if attempt.run.nodes.len() == attempt.pods.len() {
            attempt.run.start = now;
            let longer = if self.fates[job].runs.is_empty() { Duration::ZERO } else { self.restart_cost };
            for key in attempt.pods.clone() {
                let end = TimelineEvent::End { kind: "Pod".into(), key: key.to_string() };
                self.schedule(now.saturating_add(self.jobs[job].run_time(longer)), end);
            }
            self.record_queue(job);
        }
        Some(())
    }

    fn record_queue(&mut self, job: usize) -> Option<()> {
        let snapshot = self.cluster.snapshot();
        let pod = &snapshot.pod(snapshot.pod_id(self.attempts.get(&job)?.pods.first()?)?).pod;
        self.fates[job].queue = snapshot.queue_name(pod.shape.queue).cloned();
        Some(())
    }

    fn left(&mut self, job: usize) -> Option<()> {
        let attempt = self.attempts.get_mut(&job)?;
        attempt.departed += 1;
        if attempt.departed < attempt.pods.len() {
            return Some(());
        }
        let run = Run { end: self.now(), ..self.attempts.remove(&job)?.run };
        let was_evicted = run.evicted.is_some();
        self.fates[job].runs.push(run);
        if was_evicted && self.fates[job].runs.len() < MAX_RUNS {
            self.submit(job, self.now());
        } else {
            self.fates[job].unfinished = was_evicted.then(|| format!("it was evicted {MAX_RUNS} times"));
            self.finished += 1;
        }
        Some(())
    }

    /// Gives each job that still waits the message of its first pod.
    fn explain_unfinished(&mut self) {
        self.cluster.reports_paused = false;
        self.cluster.settle();
        for job in self.attempts.keys().copied().collect::<Vec<_>>() {
            self.record_queue(job);
            let pod = self.attempts[&job].pods.first().and_then(|key| self.cluster.pod(&key.to_string()));
            let message =
                pod.map(|pod| raw::text(&raw::condition(&pod, "PodScheduled")["message"]).to_owned());
            self.fates[job].unfinished = Some(message.unwrap_or_default());
        }
    }
}
