//! The engine's settings. The file format that users write lives with the command line.

use std::time::Duration;

use crate::model::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// All profiles share one snapshot and one queue.
    pub profiles: Vec<Profile>,
    /// Take pods that name any other scheduler too, under the first profile.
    pub adopt_all: bool,
}

impl Config {
    /// The profile that schedules pods with this `spec.schedulerName`.
    pub fn profile(&self, scheduler_name: &str) -> Option<&Profile> {
        let named = self.profiles.iter().find(|profile| profile.scheduler_name == scheduler_name);
        named.or(self.profiles.first().filter(|_| self.adopt_all))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self { profiles: vec![Profile::named("berth")], adopt_all: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub scheduler_name: Name,
    pub preemption: Preemption,
}

impl Profile {
    pub fn named(scheduler_name: &str) -> Self {
        Self { scheduler_name: scheduler_name.into(), preemption: Preemption::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    pub enabled: bool,
    /// How long a pod may outstay its grace period before nobody counts on its room any more.
    pub stuck_victim_timeout: Duration,
}

impl Default for Preemption {
    fn default() -> Self {
        Self { enabled: true, stuck_victim_timeout: Duration::from_secs(120) }
    }
}
