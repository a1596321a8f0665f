//! Writes the figures into the README and `docs/performance.md`, between markers.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use super::{
    chart,
    contestant::Contestant,
    report::{CPU, Column, Format, LOST, MEMORY, RATE, Report},
    workload::Kind,
};

const END: &str = "<!-- End of the figures -->";

const HEADLINES: [(&str, Kind, Column); 4] = [
    ("Pods bound a second, on 5,000 nodes", Kind::Basic, RATE),
    ("CPU seconds for 10,000 pods", Kind::Basic, CPU),
    ("Peak MiB for the same", Kind::Basic, MEMORY),
    ("GPU-hours lost when preempting for 1,000 GPUs", Kind::Preempt, LOST),
];

pub fn rewrite(checkout: &Path, report: &Report) -> Result<(), String> {
    replace_figures(&checkout.join("README.md"), "headlines", &headlines(report))?;
    replace_figures(&checkout.join("docs/performance.md"), "comparison", &report.render(Format::Markdown))?;
    write(&checkout.join("docs/performance.svg"), &chart::draw(report))
}

/// Runs the benchmarks of the engine and of the gateway, and writes the tables that they print.
pub fn rewrite_others(checkout: &Path, berth: &Path) -> Result<(), String> {
    let mut engine = Command::new("cargo");
    engine.args(["bench", "--locked", "--package", "berth-core", "--bench", "engine", "--bench", "memory"]);
    let mut gateway = Command::new(checkout.join("benches/gateway/run"));
    gateway.arg("--berth").arg(berth);
    for (name, mut command) in [("engine", engine), ("gateway", gateway)] {
        let output = command.current_dir(checkout).stderr(Stdio::inherit()).output();
        let output = output
            .ok()
            .filter(|it| it.status.success())
            .ok_or_else(|| format!("the {name}'s benchmark failed"))?;
        replace_figures(
            &checkout.join("docs/performance.md"),
            name,
            &tables(&String::from_utf8_lossy(&output.stdout)),
        )?;
    }
    Ok(())
}

fn tables(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let runs = lines.split(|line| !line.starts_with('|')).filter(|rows| !rows.is_empty());
    runs.map(|rows| rows.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn headlines(report: &Report) -> String {
    let rows = HEADLINES.iter().filter_map(|(title, kind, column)| {
        let results = &report.workloads.iter().find(|section| section.workload == *kind)?.results;
        let of = |who| results.iter().find(|run| run.contestant == who).map(|run| column.text(run));
        Some(format!("| {title} | {} | {} |\n", of(Contestant::Berth)?, of(Contestant::KubeScheduler)?))
    });
    format!("| | berth | kube-scheduler |\n|---|--:|--:|\n{}", String::from_iter(rows))
}

fn replace_figures(path: &Path, name: &str, figures: &str) -> Result<(), String> {
    let start = format!("<!-- Written by benches/run --docs: {name} -->\n");
    let text =
        fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let around = text.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        around.ok_or_else(|| format!("{} lacks the markers of its figures", path.display()))?;
    write(path, &format!("{before}{start}\n{figures}\n{END}{after}"))
}

pub(super) fn write(path: &Path, text: &str) -> Result<(), String> {
    fs::write(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
