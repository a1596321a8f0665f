//! The file format `berth.dev/v1`. Keys may be added to it, and none may change its meaning.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_core::{
    Profile,
    config::{Backfill, Placement, ReclaimUpTo, RequestRules},
    model::Name,
};
use berth_gateway::settings::Defaults;
use serde::Deserialize;

use super::set;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: Version,
    #[serde(rename = "kind")]
    _kind: Kind,
    pub node_selector: Option<String>,
    pub derive_gangs: Option<bool>,
    pub topology: Option<Topology>,
    pub reclaim: Option<ReclaimUpTo>,
    pub profiles: Option<Vec<WrittenProfile>>,
    pub gateway: Option<Defaults>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    pub levels: Option<Vec<Name>>,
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
pub struct WrittenProfile {
    scheduler_name: String,
    placement: Option<Placement>,
    fillers_below: Option<i32>,
    reserve_after: Option<Deadline>,
    reservation_timeout: Option<Span>,
    backfill: Option<Backfill>,
    consolidate: Option<bool>,
    max_consolidation_loss: Option<u32>,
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

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenPreemption {
    enabled: Option<bool>,
    disruption_budgets: Option<Budgets>,
    stuck_victim_timeout: Option<Span>,
    max_grace_period: Option<Span>,
    min_runtime: Option<Span>,
    delay: Option<Span>,
    max_evictions_per_minute: Option<NonZeroUsize>,
    max_remote_victims: Option<usize>,
    honor_do_not_preempt: Option<bool>,
    fence: Option<bool>,
    fence_timeout: Option<Span>,
}

impl WrittenProfile {
    pub fn load(self, read_rules: &dyn Fn(&Path) -> Result<String>) -> Result<Profile> {
        let mut profile = Profile::named(&self.scheduler_name);
        set(&mut profile.placement, self.placement);
        set(&mut profile.fillers_below, self.fillers_below);
        set(&mut profile.reserve_after, self.reserve_after);
        set(&mut profile.reservation_timeout, self.reservation_timeout);
        ensure!(
            profile.reservation_timeout.as_secs() > 0,
            "profile {:?}: reservationTimeout: expected at least 1s",
            self.scheduler_name
        );
        set(&mut profile.backfill, self.backfill);
        set(&mut profile.consolidate, self.consolidate);
        set(&mut profile.max_consolidation_loss, self.max_consolidation_loss);
        set(&mut profile.gang_timeout, self.gang_timeout);

        if let Some(written) = self.request_rules {
            let rules = profile.request_rules.insert(RequestRules::default());
            set(&mut rules.bursting, written.bursting);
            if let Some(path) = written.rules {
                let key = format!("profile {:?}: requestRules.rules", self.scheduler_name);
                rules.tables = Some(read_rules(&path).context(key)?.into());
            }
        }

        let (settings, written) = (&mut profile.preemption, self.preemption.unwrap_or_default());
        set(&mut settings.enabled, written.enabled);
        set(&mut settings.strict_budgets, written.disruption_budgets.map(Budgets::is_strict));
        set(&mut settings.stuck_victim_timeout, written.stuck_victim_timeout);
        if let Some(Span(max)) = written.max_grace_period {
            // A grace period of zero frees a pod's room while its containers still run.
            let name = &self.scheduler_name;
            ensure!(max.as_secs() > 0, "profile {name:?}: preemption.maxGracePeriod: expected at least 1s");
            settings.max_grace_period = Some(Duration::from_secs(max.as_secs()));
        }
        set(&mut settings.min_runtime, written.min_runtime);
        set(&mut settings.delay, written.delay);
        set(&mut settings.max_evictions_per_minute, written.max_evictions_per_minute.map(NonZeroUsize::get));
        set(&mut settings.max_remote_victims, written.max_remote_victims);
        set(&mut settings.honor_do_not_preempt, written.honor_do_not_preempt);
        set(&mut settings.fence_timeout, written.fence_timeout.map(Duration::from));
        if written.fence == Some(false) {
            settings.fence_timeout = None;
        }
        Ok(profile)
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

impl From<Deadline> for Option<Duration> {
    fn from(deadline: Deadline) -> Self {
        deadline.0
    }
}
