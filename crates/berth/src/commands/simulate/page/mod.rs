//! `--html`: the report as one page.

mod nodes;
mod tiers;
mod timeline;

use self::tiers::Tiers;
use super::{
    report::{Report, Waiting},
    words,
};
use crate::output::{
    html::{self, Html, html},
    picture::Picture,
    terminal::count,
};

/// The most rows that a section shows.
const MAX_ROWS: usize = 50;

/// The pictures are of the start and of the end.
pub fn render(report: &Report, pictures: [&Picture; 2]) -> Html {
    let tiers = Tiers::new(report, pictures);
    let (before, now): (Vec<_>, Vec<_>) = report.waiting.iter().partition(|it| it.already_waiting);
    let sections = [
        left_out(report),
        nodes::gpus(pictures),
        nodes::nodes(pictures, &tiers),
        timeline::timeline(&report.steps, &tiers),
        waiting("Who waits", &now),
        waiting("Who was already waiting", &before),
    ];
    html::page("berth simulate", &words::opening(report), totals(report), sections.into_iter().collect())
}

fn totals(Report { summary, .. }: &Report) -> Html {
    let totals = [
        (summary.placed, "placed", "good"),
        (summary.evicted, "evicted", "bad"),
        (summary.lost, "lost", "bad"),
        (summary.waiting - summary.already_waiting, "waiting", "warn"),
        (summary.already_waiting, "already waiting", ""),
    ];
    (totals.into_iter().filter(|(number, ..)| *number > 0))
        .map(|(number, label, class)| {
            html!(r#"<p class="total"><b class="{}">{}</b>{}</p>"#, class, number, label)
        })
        .collect()
}

fn left_out(report: &Report) -> Html {
    let all: Vec<_> = report.problems.iter().chain(&report.skipped).collect();
    let lines: Html =
        all.iter().take(MAX_ROWS).map(|problem| html!(r#"<p class="bad">{}</p>"#, problem)).collect();
    section("Left out", (!all.is_empty()).then(|| html!("{}{}", lines, more(all.len(), "problem"))))
}

fn waiting(title: &str, waiting: &[&Waiting]) -> Html {
    let groups = words::grouped(waiting, |&it| &it.reason);
    let rows = groups.iter().take(MAX_ROWS).map(|group| {
        let pods = words::first_few(group.iter().map(|it| words::pod(&it.pod)));
        let sentences = words::sentences(&group[0].reason);
        let lines: Html = sentences.iter().map(|it| html!("<br><small>{}</small>", it)).collect();
        html!("<p><b>{}</b>{}</p>", pods, lines)
    });
    let body = html!("{}{}", rows.collect::<Html>(), more(groups.len(), "reason"));
    section(title, (!groups.is_empty()).then_some(body))
}

fn section(title: &str, body: Option<Html>) -> Html {
    body.map(|body| html!("\n<section><h2>{}</h2>{}</section>", title, body)).unwrap_or_default()
}

fn more(total: usize, noun: &str) -> Html {
    match total.saturating_sub(MAX_ROWS) {
        0 => Html::default(),
        rest => html!("<p><small>and {} (-o json has all)</small></p>", count(rest, &format!("more {noun}"))),
    }
}
