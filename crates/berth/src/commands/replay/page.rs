//! `--html`: the table, each queue's use of GPUs over time, and the delays by the size of the job.

use std::{collections::BTreeMap, time::Duration};

use berth_core::model::Amount;

use super::{
    figures::{self, Jobs, Spread, Trial},
    table,
};
use crate::output::{
    html::{self, Html, Percent, html},
    terminal::{count, span},
};

/// A chart has a mean for each of this many equal parts of the time.
const STEPS: usize = 240;
const MAX_CHARTS: usize = 60;
/// The classes of the two configurations' colours.
const COLOURS: [&str; 2] = ["t1", "t6"];

pub fn render(trials: &[Trial]) -> Html {
    let Some(first) = trials.first() else { return Html::default() };
    let sections = [figures(first, trials), use_over_time(first, trials), delays_by_size(trials)];
    html::page("berth replay", &table::opening(first), Html::default(), sections.into_iter().collect())
}

fn figures(first: &Trial, trials: &[Trial]) -> Html {
    html!(
        r#"<section><h2>Delays and evictions</h2>{}<p><small>{}</small></p>{}{}</section>"#,
        table::of(trials).html(),
        table::legend(first).join(" "),
        table::waste(trials).map(|line| html!("<p>{}</p>", line)).collect::<Html>(),
        table::unfinished(trials)
            .iter()
            .map(|line| html!(r#"<p class="warn">{}</p>"#, line))
            .collect::<Html>(),
    )
}

fn legend(trials: &[Trial], what: &str, more: Html) -> Html {
    let entry = |(trial, colour): (&Trial, &str)| {
        let label = if trials.len() > 1 { format!("{what} with {}", trial.name) } else { what.into() };
        html!(r#"<span><i class="{}"></i>{}</span>"#, colour, label)
    };
    html!(r#"<div class="legend">{}{}</div>"#, trials.iter().zip(COLOURS).map(entry).collect::<Html>(), more)
}

fn use_over_time(first: &Trial, trials: &[Trial]) -> Html {
    let length = trials.iter().map(Trial::length).max().unwrap_or_default();
    let mut by_queue = BTreeMap::<_, Vec<_>>::new();
    for (queue, jobs) in trials.iter().flat_map(Trial::by_queue) {
        by_queue.entry(queue).or_default().push(gpus_in_use(&jobs, length));
    }
    let all: Vec<_> = trials.iter().map(|trial| gpus_in_use(&trial.all(), length)).collect();
    let whole = chart("All queues", &all, Some(("the cluster has", first.replayed.gpus.1)), length);
    let charts = by_queue.iter().take(MAX_CHARTS).map(|(&queue, series)| {
        chart(table::queue_name(queue), series, first.gpu_quota(queue).map(|quota| ("quota", quota)), length)
    });
    let left_out = by_queue
        .len()
        .checked_sub(MAX_CHARTS + 1)
        .map(|more| html!("<p><small>{} are only in the table.</small></p>", count(more + 1, "more queue")));
    html!(
        r#"<section><h2>Use against quota</h2>{}<div class="charts">{}{}</div>{}</section>"#,
        legend(trials, "GPUs in use", html!("<span>- - - quota</span>")),
        whole,
        charts.collect::<Html>(),
        left_out.unwrap_or_default(),
    )
}

/// The mean for each step of a time of this length.
fn gpus_in_use(jobs: &Jobs, length: Duration) -> Vec<f64> {
    let (mut means, step) = (vec![0.0; STEPS], length.as_secs_f64().max(1.0) / STEPS as f64);
    for (job, fate) in jobs {
        for run in &fate.runs {
            let [start, end] = [run.start, run.end].map(|time| time.as_secs_f64() / step);
            for (index, mean) in means.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize) {
                *mean += job.total_gpus() as f64 * (end.min(index as f64 + 1.0) - start.max(index as f64));
            }
        }
    }
    means
}

fn chart(title: &str, series: &[Vec<f64>], line: Option<(&str, Amount)>, length: Duration) -> Html {
    let peak = series.iter().flatten().copied().fold(0.0, f64::max);
    let top = 1.08 * peak.max(line.map_or(1, |(_, gpus)| gpus.max(1)) as f64);
    let height = |gpus: f64| 100.0 - 100.0 * gpus / top;
    let path = |(means, colour): (&Vec<f64>, &str)| {
        let steps: String = means.iter().map(|&mean| format!("V{:.1}h1", height(mean))).collect();
        html!(r#"<path class="area {}" d="M0 100{}V100"/>"#, colour, steps)
    };
    let dashes = line.map(|(_, gpus)| {
        html!(r#"<path class="quota" d="M0 {}h{}"/>"#, format!("{:.1}", height(gpus as f64)), STEPS)
    });
    html!(
        r#"<div><h3>{0} <small>peak {1}{2}</small></h3><svg role="img" aria-label="GPUs in use: {0}" viewBox="0 0 {3} 100" preserveAspectRatio="none">{4}{5}</svg><div class="ends"><small>0</small><small>{6}</small></div></div>"#,
        title,
        peak.round(),
        line.map(|(name, gpus)| format!(", {name} {gpus}")).unwrap_or_default(),
        STEPS,
        series.iter().zip(COLOURS).map(path).collect::<Html>(),
        dashes.unwrap_or_default(),
        span(length.as_secs_f64()),
    )
}

fn delays_by_size(trials: &[Trial]) -> Html {
    // By the power of two that the job's GPUs are rounded down to, and then by configuration.
    let mut by_size = BTreeMap::<_, [Vec<Duration>; 2]>::new();
    for (position, trial) in trials.iter().enumerate().take(COLOURS.len()) {
        for job in trial.all() {
            by_size.entry(job.0.total_gpus().checked_ilog2()).or_default()[position]
                .extend(figures::delay(&job));
        }
    }
    let spreads =
        |delays: &[Vec<Duration>; 2]| delays.each_ref().map(|delays| Spread::of(delays.iter().copied()));
    let longest = by_size.values().flat_map(spreads).flatten().map(|spread| spread.mean).fold(0.0, f64::max);
    let row = |(power, delays): (&Option<u32>, &[Vec<Duration>; 2])| {
        let size = match power.map(|power| 1u64 << power) {
            None => "no GPUs".into(),
            Some(1) => "1 GPU".into(),
            Some(least) => format!("{least} to {} GPUs", 2 * least - 1),
        };
        let bars = spreads(delays).into_iter().zip(COLOURS).filter_map(|(spread, colour)| {
            let Spread { mean, median, p99 } = spread?;
            Some(html!(
                r#"<div class="measure"><i class="{}" style="width:{}"></i>{} <small>median {}, 99% {}</small></div>"#,
                colour,
                Percent(0.6 * mean, longest),
                span(mean),
                span(median),
                span(p99),
            ))
        });
        html!(
            r#"<div class="row sizes"><div><b>{}</b> <small>{}</small></div><div>{}</div></div>"#,
            size,
            count(delays[0].len(), "job"),
            bars.collect::<Html>()
        )
    };
    html!(
        "<section><h2>Delay by size of job</h2>{}{}</section>",
        legend(trials, "mean delay", Html::default()),
        by_size.iter().map(row).collect::<Html>()
    )
}
