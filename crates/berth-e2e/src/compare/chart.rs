//! The figures as bars: a row of panels for each workload. Bars start at zero, and each panel has its own scale.

use super::{
    contestant::Contestant,
    report::{CPU, Column, LOST, MEMORY, RATE, Report, Section},
    workload::Kind,
};

const LABEL_WIDTH: usize = 120;
const PANEL_WIDTH: usize = 220;
const LONGEST_BAR: f64 = 160.0;
const LINE: usize = 22;
/// There is no background, so every colour is a middle tone that shows on both white and black.
const INK: &str = "#747d88";

pub fn draw(report: &Report) -> String {
    let (mut body, mut top) = (String::new(), 0);
    for section in &report.workloads {
        let headline = match section.workload {
            Kind::Preempt => (LOST, "lower"),
            Kind::Basic | Kind::Spread => (RATE, "higher"),
        };
        body += &text(8, top + LINE, "font-weight='bold' font-size='15'", &section.workload.to_string());
        for (row, run) in section.results.iter().enumerate() {
            body += &text(8, top + (row + 2) * LINE, "", &run.contestant.to_string());
        }
        for (index, (column, better)) in [headline, (CPU, "lower"), (MEMORY, "lower")].iter().enumerate() {
            let left = LABEL_WIDTH + index * PANEL_WIDTH;
            body += &text(left, top + LINE, "", &format!("{} ({better} is better)", column.title));
            body += &bars(section, column, left, top + 2 * LINE);
        }
        top += (section.results.len() + 2) * LINE;
    }
    let width = LABEL_WIDTH + 3 * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{top}' viewBox='0 0 {width} {top}' \
         role='img' font-family='Helvetica, Arial, sans-serif' font-size='13' fill='{INK}'>\n\
         <title>berth beside kube-scheduler</title>\n{body}</svg>\n"
    )
}

fn bars(section: &Section, column: &Column, left: usize, first_baseline: usize) -> String {
    let most = section.results.iter().filter_map(column.value).fold(f64::MIN_POSITIVE, f64::max);
    let bars = section.results.iter().enumerate().filter_map(|(row, run)| {
        let length = ((column.value)(run)? / most * LONGEST_BAR).round() as usize;
        let (baseline, paint) = (first_baseline + row * LINE, paint(run.contestant));
        let bar =
            format!("<rect x='{left}' y='{}' width='{length}' height='15' rx='2' {paint}/>\n", baseline - 12);
        Some(bar + &text(left + length + 6, baseline, "font-weight='bold'", &column.text(run)))
    });
    bars.collect()
}

fn paint(contestant: Contestant) -> &'static str {
    match contestant {
        Contestant::Berth => "fill='#2f81f7'",
        Contestant::KubeScheduler => "fill='#d9822b'",
        Contestant::Ceiling => "fill-opacity='0.5'",
    }
}

fn text(x: usize, y: usize, attributes: &str, text: &str) -> String {
    format!("<text x='{x}' y='{y}' {attributes}>{text}</text>\n")
}
