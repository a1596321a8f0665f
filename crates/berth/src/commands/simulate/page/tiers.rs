//! A colour for each priority, from cool to warm.

use std::collections::BTreeMap;

use crate::{
    commands::simulate::{report::Report, words},
    output::{
        html::{Html, html},
        picture::Picture,
    },
};

/// As many as the style sheet has. Beyond that, neighbouring priorities share one.
const COLOURS: usize = 7;
const MAX_LEGEND: usize = 20;

/// The label and the colour of each priority.
pub struct Tiers(BTreeMap<i64, (String, usize)>);

impl Tiers {
    pub fn new(report: &Report, pictures: [&Picture; 2]) -> Self {
        let mut labels = BTreeMap::new();
        for pod in report.steps.iter().map(|it| &it.pod).chain(report.waiting.iter().map(|it| &it.pod)) {
            labels.entry(pod.priority).or_insert_with(|| words::tier(pod));
        }
        for pod in pictures.iter().flat_map(|it| it.nodes.values()).flat_map(|load| &load.pods) {
            let priority = pod.shape.priority.into();
            labels.entry(priority).or_insert_with(|| format!("priority {priority}"));
        }
        let gaps = labels.len().saturating_sub(1).max(1);
        let tiers = labels.into_iter().enumerate();
        Self(
            tiers.map(|(rank, (priority, label))| (priority, (label, rank * (COLOURS - 1) / gaps))).collect(),
        )
    }

    pub fn class(&self, priority: i64) -> String {
        format!("t{}", self.0.get(&priority).map_or(0, |(_, colour)| *colour))
    }

    pub fn legend(&self) -> Html {
        let tiers = self.0.values().rev().step_by(self.0.len().div_ceil(MAX_LEGEND).max(1));
        tiers.map(|(label, colour)| html!(r#"<span><i class="t{}"></i>{}</span>"#, colour, label)).collect()
    }
}
