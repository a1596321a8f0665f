//! The figures as a table, with the rows of two configurations next to each other.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use berth_core::model::Name;
use berth_sim::replay::{Fate, Job};

use super::figures::{Figures, Spread, Trial};
use crate::output::{
    table::Table,
    terminal::{Style, count, paint, plain, span},
};

const FIGURES: [&str; 10] =
    ["JOBS", "DELAY", "MEDIAN", "99%", "LARGE", "IN QUOTA", "GPUS", "QUOTA", "EVICTED", "LOST"];
const MAX_UNFINISHED: usize = 5;

pub fn of(trials: &[Trial]) -> Table {
    let words = if trials.len() > 1 { &["QUEUE", "CONFIG"][..] } else { &["QUEUE"] };
    let row = |name: &str, trial: &Trial, figures: &Figures| -> Vec<String> {
        [name, &trial.name].map(str::to_owned).into_iter().take(words.len()).chain(cells(figures)).collect()
    };
    let (mut by_queue, mut totals) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for trial in trials {
        let (queues, all) = trial.figures();
        for (queue, figures) in queues {
            by_queue.entry(queue).or_default().push(row(queue_name(queue), trial, &figures));
        }
        totals.push(row("(all)", trial, &all));
    }
    by_queue.retain(|queue, _| queue.is_some() || trials.iter().any(|it| !it.replayed.queues.is_empty()));
    let heading = [words, &FIGURES].concat();
    Table::new(&heading, words.len()..heading.len(), by_queue.into_values().flatten().chain(totals))
}

pub fn queue_name(queue: Option<&Name>) -> &str {
    queue.map_or("(no queue)", Name::as_str)
}

fn cells(figures: &Figures) -> [String; 10] {
    let time = |spread: Option<Spread>, pick: fn(Spread) -> f64| spread.map(pick).map_or("-".into(), span);
    [
        figures.jobs.to_string(),
        time(figures.delay, |it| it.mean),
        time(figures.delay, |it| it.median),
        time(figures.delay, |it| it.p99),
        time(figures.delay_of_large, |it| it.mean),
        time(figures.wait_within_quota, |it| it.mean),
        format!("{:.1}", figures.gpus_used),
        figures.gpus.map_or("-".into(), |gpus| gpus.to_string()),
        figures.evictions.to_string(),
        format!("{:.0}", figures.gpu_hours_lost),
    ]
}

pub fn opening(trial: &Trial) -> String {
    let (jobs, gpus) = (count(trial.jobs.len(), "job"), count(trial.replayed.gpus.1 as usize, "GPU"));
    format!("{jobs} on {gpus}, over {}", span(trial.length().as_secs_f64()))
}

pub fn legend(trial: &Trial) -> [String; 3] {
    [
        "DELAY is the mean of how much later jobs ended than on an empty cluster, with its MEDIAN and 99%."
            .into(),
        format!(
            "LARGE is that of jobs with {} GPUs or more. IN QUOTA is the mean wait of jobs within their quota.",
            trial.large
        ),
        "GPUS is the mean number in use. EVICTED counts runs cut short, and LOST their GPU-hours.".into(),
    ]
}

/// For each configuration, a line with the GPU-hours that reservations kept idle, and those that each kind of eviction lost.
pub fn waste(trials: &[Trial]) -> impl Iterator<Item = String> {
    trials.iter().map(|trial| {
        let config = if trials.len() > 1 { format!(" with {}", trial.name) } else { String::new() };
        let lost = trial
            .lost_by_reason()
            .into_iter()
            .map(|(reason, hours)| format!(", {hours:.0} lost to {}", reason.name()));
        format!(
            "GPU-hours{config}: {:.0} idle in reservations{}.",
            trial.replayed.idle_reserved,
            lost.collect::<String>()
        )
    })
}

/// A line that counts the jobs which never ran to their end, and one for each of the first few.
pub fn unfinished(trials: &[Trial]) -> Vec<String> {
    let mut lines = Vec::new();
    for trial in trials {
        let why = |(job, fate): (&Job, &Fate)| Some(format!("  {}: {}", job.name, fate.unfinished.as_ref()?));
        let jobs: Vec<_> = trial.all().into_iter().filter_map(why).collect();
        let config = if trials.len() > 1 { format!(" with {}", trial.name) } else { String::new() };
        lines.extend((!jobs.is_empty()).then(|| {
            format!("{} never finished{config}, and no delay counts them:", count(jobs.len(), "job"))
        }));
        lines.extend(jobs.into_iter().take(MAX_UNFINISHED));
    }
    lines
}

pub fn write(out: &mut dyn Write, trials: &[Trial]) -> io::Result<()> {
    let Some(first) = trials.first() else { return Ok(()) };
    writeln!(out, "{}\n", paint(Style::Bold, &opening(first)))?;
    of(trials).write(out, 0)?;
    writeln!(out)?;
    waste(trials).try_for_each(|text| writeln!(out, "{}", plain(&text)))?;
    legend(first).iter().try_for_each(|text| writeln!(out, "{}", paint(Style::Dim, text)))?;
    unfinished(trials).iter().try_for_each(|text| writeln!(out, "{}", paint(Style::Yellow, text)))
}
