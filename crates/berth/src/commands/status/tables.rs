//! The report's sections, which the text and the page share.

use std::collections::BTreeMap;

use berth_core::{model::ResourceReport, waiting::Hold};

use super::{
    evictions::Eviction,
    report::{Gpus, Job, Queue, Report, Summary},
};
use crate::output::{
    table::Table,
    terminal::{count, span},
};

pub struct Section {
    pub title: &'static str,
    pub table: Table,
    /// What its table leaves out.
    pub rest: Option<String>,
}

/// How much a section shows.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    /// With priorities and whole messages.
    pub is_wide: bool,
}

/// Those that have any rows.
pub fn sections(report: &Report, extent: Extent) -> impl Iterator<Item = Section> {
    let all = [
        gpus(&report.gpus, extent),
        queues(&report.queues, extent),
        jobs(&report.waiting, extent),
        evictions(&report.evictions, extent),
    ];
    all.into_iter().filter(|section| !section.table.rows.is_empty())
}

pub fn opening(
    Report { summary: Summary { nodes, running_pods, gpus_used, waiting_pods }, waiting, .. }: &Report,
) -> String {
    let nodes = nodes.map(|nodes| format!("{}. ", count(nodes, "node"))).unwrap_or_default();
    let gpus = if *gpus_used > 0.0 { format!(", on {} GPUs", figure(*gpus_used)) } else { String::new() };
    let jobs =
        if waiting.is_empty() { String::new() } else { format!(", in {}", count(waiting.len(), "job")) };
    format!(
        "{nodes}{} running{gpus}. {} waiting{jobs}.",
        count(*running_pods, "pod"),
        count(*waiting_pods, "pod")
    )
}

/// With two decimals at most.
pub fn figure(number: f64) -> String {
    ((number * 100.0).round() / 100.0 + 0.0).to_string()
}

fn gpus(all: &[Gpus], Extent { rows, .. }: Extent) -> Section {
    let row = |Gpus { model, resource, used, free, reserved, stranded }: &Gpus| {
        let figures = [used + free, *used, *free, *reserved, *stranded].map(figure);
        [model.to_string(), resource.to_string()].into_iter().chain(figures).collect()
    };
    let heading = ["MODEL", "RESOURCE", "TOTAL", "USED", "FREE", "RESERVED", "STRANDED"];
    Section {
        title: "GPUs",
        table: Table::new(&heading, 2..7, all.iter().take(rows).map(row)),
        rest: more(all.len(), rows, "model"),
    }
}

fn queues(all: &[Queue], Extent { rows, .. }: Extent) -> Section {
    let has_problems = all.iter().take(rows).any(|queue| queue.report.problem.is_some());
    let heading = &["QUEUE", "RESOURCE", "USED", "QUOTA", "SHARE", "LIMIT", "WAITING", "PROBLEM"]
        [..7 + usize::from(has_problems)];
    let lines = all.iter().take(rows).flat_map(queue_rows).map(|row| row[..heading.len()].to_vec());
    Section { title: "Queues", table: Table::new(heading, 2..7, lines), rest: more(all.len(), rows, "queue") }
}

/// A row for each resource of which the queue has or wants any.
fn queue_rows(Queue { report, depth }: &Queue) -> Vec<Vec<String>> {
    let is_relevant = |it: &&ResourceReport| it.used + it.quota + it.share > 0 || it.limit.is_some();
    let cells = |ResourceReport { resource, used, quota, share, limit }: &ResourceReport| {
        let amount = |amount| {
            if resource.counts_gpus() {
                figure(resource.in_base_units(amount))
            } else {
                resource.quantity(amount)
            }
        };
        [
            resource.name().to_string(),
            amount(*used),
            amount(*quota),
            amount(*share),
            limit.map_or("-".into(), amount),
        ]
    };
    let mut resources: Vec<_> = report.resources.iter().filter(is_relevant).map(cells).collect();
    resources.extend(resources.is_empty().then(|| ["-"; 5].map(String::from)));
    let name = format!("{}{}", "  ".repeat(*depth), report.name);
    let mut own = Some((name, [report.waiting.to_string(), report.problem.clone().unwrap_or_default()]));
    let row = |cells| {
        let (name, last) = own.take().unwrap_or_default();
        [name].into_iter().chain(cells).chain(last).collect()
    };
    resources.into_iter().map(row).collect()
}

fn jobs(all: &[Job], Extent { rows, is_wide }: Extent) -> Section {
    let has_queues = all.iter().any(|job| job.queue.is_some());
    let columns = [
        ("#", true),
        ("JOB", true),
        ("QUEUE", has_queues),
        ("PRIORITY", is_wide),
        ("PODS", true),
        ("GPUS", true),
        ("AGE", true),
        ("HELD BY", true),
        ("MESSAGE", is_wide),
    ];
    let row = |job: &Job| {
        let cells = [
            job.position.map_or("-".into(), |position| position.to_string()),
            format!("{}/{}", job.namespace, job.name),
            job.queue.as_deref().unwrap_or("-").into(),
            job.priority.to_string(),
            job.pods.len().to_string(),
            figure(job.gpus),
            span(job.age_seconds as f64),
            held_by(job),
            job.reason.message.as_deref().unwrap_or_default().into(),
        ];
        cells.into_iter().zip(columns).filter(|(_, (_, is_shown))| *is_shown).map(|(cell, _)| cell).collect()
    };
    let heading: Vec<_> =
        columns.into_iter().filter(|(_, is_shown)| *is_shown).map(|(title, _)| title).collect();
    let figures = 2 + usize::from(has_queues)..heading.len() - 1 - usize::from(is_wide);
    let rest = more(all.len(), rows, "job").map(|text| {
        let mut by_hold = BTreeMap::<_, usize>::new();
        all[rows..].iter().for_each(|job| *by_hold.entry(job.reason.hold).or_default() += 1);
        let counts: Vec<_> =
            by_hold.into_iter().map(|(hold, jobs)| format!("{} {jobs}", <&str>::from(hold))).collect();
        format!("{text}, held by: {}", counts.join(", "))
    });
    Section { title: "Waiting", table: Table::new(&heading, figures, all.iter().take(rows).map(row)), rest }
}

/// The gang's name is in the row already.
fn held_by(Job { namespace, name, reason, .. }: &Job) -> String {
    let detail = reason.detail.strip_prefix(&format!("gang {namespace}/{name} ")).unwrap_or(&reason.detail);
    match reason.hold {
        Hold::Unknown => detail.into(),
        hold => format!("{}: {detail}", <&str>::from(hold)),
    }
}

fn evictions(all: &[Eviction], Extent { rows, is_wide }: Extent) -> Section {
    let heading = &["VICTIM", "QUEUE", "REASON", "AGE", "GPU-HOURS LOST", "CORE-HOURS LOST", "MESSAGE"]
        [..6 + usize::from(is_wide)];
    let row = |eviction: &Eviction| {
        let [gpus, cores] =
            [eviction.gpu_hours_lost, eviction.core_hours_lost].map(|hours| hours.map_or("-".into(), figure));
        let [queue, reason] =
            [eviction.queue.as_deref(), eviction.reason.as_deref()].map(|it| it.unwrap_or("-").into());
        let (victim, age) =
            (format!("{}/{}", eviction.namespace, eviction.pod), span(eviction.age_seconds as f64));
        [victim, queue, reason, age, gpus, cores, eviction.message.clone().unwrap_or_default()]
            [..heading.len()]
            .to_vec()
    };
    let rows = rows.div_ceil(4);
    Section {
        title: "Latest evictions",
        table: Table::new(heading, 3..6, all.iter().take(rows).map(row)),
        rest: more(all.len(), rows, "eviction"),
    }
}

fn more(all: usize, shown: usize, noun: &str) -> Option<String> {
    (all > shown).then(|| format!("and {}", count(all - shown, &format!("more {noun}"))))
}
