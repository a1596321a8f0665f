//! `--html`: the report as one page.

use super::{
    map,
    report::Report,
    tables::{self, Extent, Section, figure},
};
use crate::output::{
    html::{self, Html, html},
    picture::Picture,
};

const ROWS: usize = 100;

pub fn render(report: &Report, picture: &Picture) -> Html {
    let notes =
        report.unavailable.iter().cloned().chain(report.problems.iter().take(ROWS).map(ToString::to_string));
    let notes = notes.map(|note| html!(r#"<p class="warn">{}</p>"#, note));
    let mut sections: Vec<_> =
        tables::sections(report, Extent { rows: ROWS, is_wide: false }).map(section).collect();
    sections.insert(usize::from(!report.gpus.is_empty()), map::section(picture));
    html::page("berth status", &tables::opening(report), totals(report), notes.chain(sections).collect())
}

fn section(Section { title, table, rest }: Section) -> Html {
    let rest = rest.map(|rest| html!("<p><small>{} (-o json has all)</small></p>", rest));
    html!("\n<section><h2>{}</h2>{}{}</section>", title, table.html(), rest.unwrap_or_default())
}

fn totals(report: &Report) -> Html {
    let gpus = report.gpus.iter();
    let totals = [
        (gpus.clone().map(|it| it.free).sum(), "GPUs free", "good"),
        (gpus.map(|it| it.stranded).sum(), "stranded", "warn"),
        (report.waiting.len() as f64, "jobs waiting", "bad"),
    ];
    let total = |(number, label, class)| {
        html!(r#"<p class="total"><b class="{}">{}</b>{}</p>"#, class, figure(number), label)
    };
    totals.into_iter().filter(|(number, ..)| *number > 0.0).map(total).collect()
}
