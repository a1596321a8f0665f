//! The figures, as Markdown or JSON.

use clap::ValueEnum;
use serde::Serialize;

use super::{contestant::Contestant, workload::Kind};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Markdown,
    Json,
}

#[derive(Serialize)]
pub struct Report {
    pub scale: f64,
    pub workloads: Vec<Section>,
    #[serde(skip)]
    pub write_fault: Option<String>,
}

#[derive(Serialize)]
pub struct Section {
    pub workload: Kind,
    pub description: String,
    pub results: Vec<Figures>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub contestant: Contestant,
    /// The rate between the first bind and the last.
    pub pods_per_second: f64,
    /// This time and the next count from the scheduler's start.
    pub first_bound_seconds: f64,
    pub all_bound_seconds: f64,
    pub scheduler: Option<SchedulerFigures>,
    pub control_plane_cpu_seconds: f64,
    pub driver_cpu_seconds: f64,
    pub victims: usize,
    pub highest_victim_priority: Option<i32>,
    pub gpu_hours_lost: f64,
    pub faults: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SchedulerFigures {
    pub cpu_seconds: f64,
    pub peak_mebibytes: f64,
    pub events: usize,
}

/// A column of a table, or a panel of the chart.
pub struct Column {
    pub title: &'static str,
    decimals: usize,
    pub value: fn(&Figures) -> Option<f64>,
}

pub const RATE: Column = Column::new("Pods a second", 0, |run| Some(run.pods_per_second));
pub const LOST: Column = Column::new("GPU-hours lost", 0, |run| Some(run.gpu_hours_lost));
pub const CPU: Column = Column::new("CPU seconds", 1, |run| Some(run.scheduler.as_ref()?.cpu_seconds));
pub const MEMORY: Column = Column::new("Peak MiB", 0, |run| Some(run.scheduler.as_ref()?.peak_mebibytes));
const TIME: Column = Column::new("Seconds until all are bound", 1, |run| Some(run.all_bound_seconds));
const VICTIMS: Column = Column::new("Victims", 0, |run| Some(run.victims as f64));
const TIER: Column =
    Column::new("Highest priority evicted", 0, |run| run.highest_victim_priority.map(f64::from));
const EVENTS: Column = Column::new("Events", 0, |run| Some(run.scheduler.as_ref()?.events as f64));
const SERVER: Column =
    Column::new("Control plane's CPU seconds", 1, |run| Some(run.control_plane_cpu_seconds));

impl Column {
    const fn new(title: &'static str, decimals: usize, value: fn(&Figures) -> Option<f64>) -> Self {
        Self { title, decimals, value }
    }

    pub fn text(&self, figures: &Figures) -> String {
        (self.value)(figures).map(|value| format!("{value:.*}", self.decimals)).unwrap_or_default()
    }
}

impl Report {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Markdown => self.workloads.iter().map(Section::table).collect::<Vec<_>>().join("\n"),
            Format::Json => serde_json::to_string_pretty(self).unwrap() + "\n",
        }
    }

    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::from_iter(self.write_fault.clone());
        for Section { workload, results, .. } in &self.workloads {
            for run in results {
                faults.extend(
                    run.faults.iter().map(|fault| format!("{workload}, {}: {fault}", run.contestant)),
                );
            }
        }
        faults
    }
}

impl Section {
    fn table(&self) -> String {
        let columns: &[Column] = match self.workload {
            Kind::Preempt => &[TIME, LOST, VICTIMS, TIER, CPU, MEMORY, EVENTS, SERVER],
            Kind::Basic | Kind::Spread => &[RATE, TIME, CPU, MEMORY, EVENTS, SERVER],
        };
        let cells =
            |cell: &dyn Fn(&Column) -> String| columns.iter().map(cell).collect::<Vec<_>>().join(" | ");
        let mut table = format!("`{}`: {}.\n\n", self.workload, self.description);
        table += &format!("| | {} |\n", cells(&|column| column.title.into()));
        table += &format!("|---|{}\n", "--:|".repeat(columns.len()));
        for run in &self.results {
            let verdict = if run.faults.is_empty() { "" } else { " (failed)" };
            table += &format!("| {}{verdict} | {} |\n", run.contestant, cells(&|column| column.text(run)));
        }
        table
    }
}
