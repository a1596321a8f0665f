//! The file format `berth.dev/v1`. Keys may be added to it, and none may change its meaning.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result};
use berth_core::{
    Profile,
    config::{Placement, RequestRules},
};
use berth_gateway::settings::Defaults;
use serde::Deserialize;

use super::{rules::read_rules, set};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    api_version: Version,
    kind: Kind,
    pub node_selector: Option<String>,
    profiles: Option<Vec<WrittenProfile>>,
    pub gateway: Option<Defaults>,
}

impl Document {
    /// Relative paths start from `folder`.
    pub fn profiles(self, folder: &Path) -> Result<Option<Vec<Profile>>> {
        let Self { api_version: Version::V1, kind: Kind::Configuration, profiles, .. } = self;
        let load = |mut written: WrittenProfile| {
            let request_rules = written.request_rules.take().map(|rules| rules.load(folder)).transpose();
            let request_rules =
                request_rules.with_context(|| format!("profile {:?}", written.scheduler_name))?;
            Ok(Profile { request_rules, ..written.into() })
        };
        profiles.map(|profiles| profiles.into_iter().map(load).collect()).transpose()
    }
}

#[derive(Deserialize)]
enum Version {
    #[serde(rename = "berth.dev/v1")]
    V1,
}

#[derive(Deserialize)]
enum Kind {
    Configuration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenProfile {
    scheduler_name: String,
    placement: Option<Placement>,
    fillers_below: Option<i32>,
    reserve_after: Option<Deadline>,
    gang_timeout: Option<Deadline>,
    preemption: Option<WrittenPreemption>,
    request_rules: Option<WrittenRequestRules>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRequestRules {
    bursting: Option<bool>,
    rules: Option<PathBuf>,
}

impl WrittenRequestRules {
    fn load(self, folder: &Path) -> Result<RequestRules> {
        let mut rules = RequestRules::default();
        set(&mut rules.bursting, self.bursting);
        if let Some(path) = self.rules.map(|path| folder.join(path)) {
            rules.tables = Some(read_rules(&path).context("requestRules.rules")?.into());
        }
        Ok(rules)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenPreemption {
    enabled: Option<bool>,
    disruption_budgets: Option<Budgets>,
    stuck_victim_timeout: Option<Span>,
    min_runtime: Option<Span>,
    delay: Option<Span>,
    max_evictions_per_minute: Option<NonZeroUsize>,
    max_remote_victims: Option<usize>,
    honor_do_not_preempt: Option<bool>,
    fence: Option<bool>,
    fence_timeout: Option<Span>,
}

impl From<WrittenProfile> for Profile {
    fn from(written: WrittenProfile) -> Self {
        let mut profile = Profile::named(&written.scheduler_name);
        set(&mut profile.placement, written.placement);
        set(&mut profile.fillers_below, written.fillers_below);
        set(&mut profile.reserve_after, written.reserve_after);
        set(&mut profile.gang_timeout, written.gang_timeout);

        let (settings, written) = (&mut profile.preemption, written.preemption.unwrap_or_default());
        set(&mut settings.enabled, written.enabled);
        set(&mut settings.strict_budgets, written.disruption_budgets.map(Budgets::is_strict));
        set(&mut settings.stuck_victim_timeout, written.stuck_victim_timeout);
        set(&mut settings.min_runtime, written.min_runtime);
        set(&mut settings.delay, written.delay);
        set(&mut settings.max_evictions_per_minute, written.max_evictions_per_minute.map(NonZeroUsize::get));
        set(&mut settings.max_remote_victims, written.max_remote_victims);
        set(&mut settings.honor_do_not_preempt, written.honor_do_not_preempt);
        set(&mut settings.fence_timeout, written.fence_timeout.map(Duration::from));
        if written.fence == Some(false) {
            settings.fence_timeout = None;
        }
        profile
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Budgets {
    Prefer,
    Strict,
}

impl Budgets {
    pub fn is_strict(self) -> bool {
        self == Self::Strict
    }
}

/// A duration written as `90s` or `1h30m`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        humantime::parse_duration(&text)
            .map(Span)
            .map_err(|_| format!("{text:?} is not a duration such as 90s or 10m"))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

/// A duration, or `never`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Deadline(Option<Duration>);

impl TryFrom<String> for Deadline {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self(if text == "never" { None } else { Some(Span::try_from(text)?.0) }))
    }
}

impl FromStr for Deadline {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl From<Deadline> for Option<Duration> {
    fn from(deadline: Deadline) -> Self {
        deadline.0
    }
}
