//! The engine's settings. The file format that users write lives with the command line.

use std::{sync::Arc, time::Duration};

use crate::model::{LabelSelector, Name, Pod};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// All profiles share one snapshot and one queue.
    pub profiles: Vec<Profile>,
    /// Take pods that name any other scheduler too, under the first profile.
    pub adopt_all: bool,
    /// False works every decision out afresh. Tests compare the two, since no cache may change a decision.
    pub caches: bool,
    /// The pool: the nodes on which this instance may bind and evict.
    pub node_selector: LabelSelector,
    /// Treat the pods of a JobSet, LeaderWorkerSet, PyTorchJob or RayCluster as a gang, though they declare none.
    pub derive_gangs: bool,
    /// The node labels of the topology's levels, widest first. `None` for the clouds' own.
    pub topology_levels: Option<Vec<Name>>,
    pub reclaim: ReclaimUpTo,
}

/// How much a queue may take back from the queues that have more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReclaimUpTo {
    #[default]
    Quota,
    /// Its quota, and its fair share of what is spare.
    Share,
    Never,
}

impl Config {
    /// The profile that schedules pods with this `spec.schedulerName`.
    pub fn profile(&self, scheduler_name: &str) -> Option<&Profile> {
        let named = self.profiles.iter().find(|profile| profile.scheduler_name == scheduler_name);
        if self.adopt_all { named.or(self.profiles.first()) } else { named }
    }

    pub fn is_foreign(&self, pod: &Pod) -> bool {
        self.profile(&pod.shape.scheduler_name).is_none()
    }

    /// Whether a pod with this `spec.schedulerName` is neither berth's nor kube-scheduler's.
    pub fn is_unknown_scheduler(&self, name: &str) -> bool {
        name != "default-scheduler" && self.profiles.iter().all(|profile| profile.scheduler_name != name)
    }

    /// The value of this instance's fences. It must outlast a restart, so it is not the host's name.
    pub fn instance(&self) -> Name {
        self.profiles.first().map(|profile| profile.scheduler_name.clone()).unwrap_or_default()
    }
}

impl Default for Config {
    fn default() -> Self {
        let autopilot =
            Profile { request_rules: Some(RequestRules::default()), ..Profile::named("berth-autopilot") };
        Self {
            profiles: vec![Profile::named("berth"), autopilot],
            adopt_all: false,
            caches: true,
            node_selector: LabelSelector::default(),
            derive_gangs: false,
            topology_levels: None,
            reclaim: ReclaimUpTo::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub scheduler_name: Name,
    pub placement: Placement,
    /// Pods of a lower priority than this are fillers: they evict nobody, reserve no room, and ask no
    /// autoscaler for a node.
    pub fillers_below: i32,
    /// How long a pod waits for room before it reserves a node. `None` never reserves.
    pub reserve_after: Option<Duration>,
    /// How long a reservation may keep room idle while too little comes free. It then lapses, and rests for as long.
    pub reservation_timeout: Duration,
    pub backfill: Backfill,
    /// Move running pods so that a job fits where free room is scattered.
    pub consolidate: bool,
    /// The most work that the moves for one job may lose, in GPU-hours.
    pub max_consolidation_loss: u32,
    /// How long a gang may stay below its minimum before its running members are evicted. `None` never evicts them.
    pub gang_timeout: Option<Duration>,
    pub preemption: Preemption,
    /// `None` takes requests as they are written.
    pub request_rules: Option<RequestRules>,
}

impl Profile {
    pub fn named(scheduler_name: &str) -> Self {
        Self {
            scheduler_name: scheduler_name.into(),
            placement: Placement::default(),
            fillers_below: 0,
            reserve_after: Some(Duration::from_secs(600)),
            reservation_timeout: Duration::from_secs(3600),
            backfill: Backfill::default(),
            consolidate: false,
            max_consolidation_loss: 24,
            gang_timeout: Some(Duration::from_secs(300)),
            preemption: Preemption::default(),
            request_rules: None,
        }
    }
}

/// Who may use reserved room until its job starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backfill {
    /// Pods that the job may evict anyway, and those whose deadline is sooner than it can start.
    #[default]
    Safe,
    /// Also any other pod, as a guest that is evicted once that lets the job start.
    Any,
    Never,
}

/// How a node is chosen among those that a pod fits and its preferences score equally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// As `Spread`, except that GPU nodes are used so as to strand the fewest GPUs.
    #[default]
    GpuAware,
    /// The emptiest node, as kube-scheduler chooses.
    Spread,
    /// The fullest node.
    Pack,
}

/// Autopilot's rules for resource requests.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestRules {
    /// Whether limits may be above requests.
    pub bursting: bool,
    /// The text of a rules file. `None` for the built-in one.
    pub tables: Option<Arc<str>>,
}

impl Default for RequestRules {
    fn default() -> Self {
        Self { bursting: true, tables: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    pub enabled: bool,
    /// Never break a disruption budget, rather than only prefer not to.
    pub strict_budgets: bool,
    /// How long a pod may outstay its grace period before nobody counts on its room any more.
    pub stuck_victim_timeout: Duration,
    /// The longest grace period that a victim gets. `None` gives each its own.
    pub max_grace_period: Option<Duration>,
    /// How long a pod runs before it may be a victim.
    pub min_runtime: Duration,
    /// How long a pod waits before it may evict, which gives a node autoscaler the first chance.
    pub delay: Duration,
    pub max_evictions_per_minute: Option<usize>,
    /// How many victims a plan may have on nodes other than the preemptor's, gang members aside.
    pub max_remote_victims: usize,
    /// Spare pods that have a mark against preemption. Any tenant can set one, so the operator decides.
    pub honor_do_not_preempt: bool,
    /// The longest that a node stays fenced for one nomination. `None` never fences.
    pub fence_timeout: Option<Duration>,
}

impl Default for Preemption {
    fn default() -> Self {
        Self {
            enabled: true,
            strict_budgets: false,
            stuck_victim_timeout: Duration::from_secs(120),
            max_grace_period: None,
            min_runtime: Duration::ZERO,
            delay: Duration::ZERO,
            max_evictions_per_minute: None,
            max_remote_victims: 3,
            honor_do_not_preempt: false,
            fence_timeout: Some(Duration::from_secs(120)),
        }
    }
}
