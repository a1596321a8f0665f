//! Random nodes and pods, from few enough choices that they often collide.

use std::{ops::Range, time::Duration};

use berth_core::{
    Config, Profile,
    config::{Backfill, ReclaimUpTo},
};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{build::*, relations::*};

mod constraints;
mod large;
mod queues;
pub mod situations;

/// What a seed's pods ask for. With everything at once, few of them could ever run.
#[derive(Clone, Copy, PartialEq)]
pub enum Theme {
    Nodes,
    Relations,
    Volumes,
    Everything,
    Gangs,
    /// Gangs of recurring Jobs, whose members fail, finish, and differ in priority.
    Runs,
    /// Teams in a tree of queues, with GPU jobs and gangs.
    Queues,
    /// The remaining themes have more nodes, and are in `large.rs`.
    Devices,
    /// Devices that are shared or partitioned.
    Shares,
    Racks,
    Pools,
}

/// `BERTH_SEEDS=N` tries more seeds, and `BERTH_SEED=N` only that one.
pub fn seeds(default: u64) -> Range<u64> {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    variable("BERTH_SEED").map_or(0..variable("BERTH_SEEDS").unwrap_or(default), |seed| seed..seed + 1)
}

pub struct Dice(SmallRng, Theme);

impl Dice {
    pub fn new(seed: u64) -> Self {
        let themes = [Theme::Nodes, Theme::Relations, Theme::Volumes, Theme::Everything, Theme::Gangs];
        Self::themed(seed, themes[seed as usize % themes.len()])
    }

    pub fn themed(seed: u64, theme: Theme) -> Self {
        Self(SmallRng::seed_from_u64(seed), theme)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    pub fn config(&mut self) -> Config {
        let mut config = Config::default();
        self.tune(&mut config.profiles[0]);
        if self.1 == Theme::Pools {
            self.add_pool_and_profile(&mut config);
        }
        if self.has_queues() {
            config.reclaim = self.pick(&[
                ReclaimUpTo::Quota,
                ReclaimUpTo::Quota,
                ReclaimUpTo::Quota,
                ReclaimUpTo::Share,
                ReclaimUpTo::Never,
            ]);
            config.profiles[0].backfill = self.pick(&[Backfill::Safe, Backfill::Any, Backfill::Never]);
        }
        config
    }

    pub fn has_queues(&self) -> bool {
        self.1 == Theme::Queues
    }

    fn tune(&mut self, profile: &mut Profile) {
        let seconds = Duration::from_secs;
        profile.fillers_below = self.pick(&[0, 0, -10, 10]);
        profile.reserve_after = self.pick(&[None, Some(30), Some(600)]).map(seconds);
        profile.gang_timeout = self.pick(&[None, Some(30), Some(300)]).map(seconds);
        // The request rules ask for memory, which the nodes of the large themes do not have.
        profile.request_rules =
            (self.one_in(5) && !self.is_large() && !self.has_queues()).then(Default::default);
        let settings = &mut profile.preemption;
        settings.enabled = !self.one_in(10);
        settings.strict_budgets = self.one_in(3);
        settings.honor_do_not_preempt = self.one_in(2);
        settings.stuck_victim_timeout = seconds(self.pick(&[10, 120]));
        settings.min_runtime = seconds(self.pick(&[0, 0, 0, 20]));
        settings.delay = seconds(self.pick(&[0, 0, 0, 0, 10]));
        settings.max_evictions_per_minute = self.one_in(6).then_some(2);
        settings.max_remote_victims = self.pick(&[0, 1, 3, 3]);
        settings.fence_timeout = self.pick(&[None, Some(20), Some(120), Some(120)]).map(seconds);
        if self.1 == Theme::Runs {
            settings.max_grace_period = self.pick(&[None, Some(10)]).map(seconds);
        }
    }

    /// A gang's name, priority and minimum, if the next pods are to be members of one.
    pub fn gang(&mut self) -> Option<(&'static str, i32, usize)> {
        let odds = if matches!(self.1, Theme::Gangs | Theme::Runs | Theme::Racks) { 2 } else { 6 };
        let gang = self.pick(&[("low", 0, 2), ("wide", 0, 3), ("middle", 10, 2), ("high", 100, 2)]);
        self.one_in(odds).then_some(gang)
    }

    /// Gives a member the Job of its gang's latest run, and now and then a priority of its own.
    pub fn in_a_run(&mut self, member: Value, gang: &str, number: usize) -> Value {
        if self.1 != Theme::Runs {
            return member;
        }
        let member = member.of_job(&format!("{gang}-{}", number / 20));
        if self.one_in(5) { member.priority(self.pick(&[-5, 100])) } else { member }
    }

    /// The pod once its containers have exited.
    pub fn ended(&mut self, mut pod: Value) -> Value {
        match if self.1 == Theme::Runs { self.below(3) } else { 0 } {
            1 => return pod.with("status.phase", "Failed"),
            2 => berth_objects::raw::set_condition(
                &mut pod,
                json!({"type": "DisruptionTarget", "status": "True"}),
            ),
            _ => {}
        }
        pod.with("status.phase", "Succeeded")
    }

    pub fn node_name(&mut self) -> &'static str {
        self.pick(self.node_names())
    }

    pub fn node(&mut self, name: &str) -> Value {
        if self.is_large() {
            return self.large_node(name);
        }
        if self.has_queues() {
            return self.gpu_node(name);
        }
        let size =
            self.pick(&["cpu=4 memory=8Gi", "cpu=8 memory=8Gi gpu=4", "cpu=3500m memory=16G gpu=2 pods=3"]);
        let labels =
            self.pick(&["zone=x rank=1", "zone=y rank=5 topology.kubernetes.io/zone=y", "zone=x", ""]);
        let labels = format!("{HOST}={name} {labels}");
        let node = node(name, &format!("{size} ephemeral-storage=20Gi")).labels(&labels);
        let node = match self.below(4) {
            // Enough memory to be of use beside the DaemonSet allowance.
            0 => node
                .label("cloud.google.com/gke-accelerator", "nvidia-l4")
                .with("status.allocatable.memory", "24Gi"),
            _ => node,
        };
        match self.below(10) {
            0 => node.cordoned(),
            1 | 2 => node.taint("special", self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"])),
            _ => node,
        }
    }

    pub fn requests(&mut self) -> &'static str {
        if self.1 != Theme::Nodes && self.one_in(2) {
            return "cpu=1";
        }
        self.pick(&[
            "",
            "cpu=500m",
            "cpu=1 memory=3Gi",
            "cpu=2",
            "cpu=3 memory=5G",
            "cpu=1 gpu=1",
            "cpu=2 gpu=2",
            "gpu=4",
        ])
    }

    pub fn pod(&mut self, name: &str) -> Value {
        if self.is_large() {
            return self.large_pod(name);
        }
        if self.has_queues() {
            return self.team_pod(name);
        }
        let pod = pod(name, self.requests())
            .priority(self.pick(&[-5, 0, 0, 10, 10, 100]))
            .grace(self.pick(&[0, 5, 30, 30, 120]))
            .labels(self.pick(&["app=web", "app=web rev=2", "app=db", "app=db rev=2", ""]))
            .with("metadata.namespace", self.pick(&["default", "default", "default", "other"]));
        let pod = self.add_overheads(pod);
        let pod = match self.1 {
            Theme::Nodes => self.add_constraint(pod),
            Theme::Gangs
            | Theme::Runs
            | Theme::Queues
            | Theme::Devices
            | Theme::Shares
            | Theme::Racks
            | Theme::Pools => pod,
            Theme::Relations => self.add_relation(pod),
            Theme::Volumes => self.add_volume(pod.with("metadata.namespace", "default")),
            Theme::Everything => [Self::add_constraint, Self::add_relation, Self::add_volume]
                .iter()
                .fold(pod, |pod, add| add(self, pod)),
        };
        match self.below(12) {
            0 => pod.gated(),
            1 => pod.never_preempts(),
            5 => pod.label("volcano.sh/preemptable", "false"),
            6 => pod
                .with("metadata.annotations", pairs("cluster-autoscaler.kubernetes.io/safe-to-evict=false")),
            2..=4 => pod.tolerates(self.pick(&["special", ""])),
            _ => pod,
        }
    }

    /// A pod that someone else has put on a node, whether or not it fits there.
    pub fn resident(&mut self, name: &str) -> Value {
        let pod = self.pod(name).on(self.node_name()).with("spec.schedulingGates", json!([]));
        let mut pod = pod.with("spec.schedulerName", self.pick(&["berth", "default-scheduler"]));
        berth_objects::raw::unset(&mut pod, "spec.resourceClaims");
        match self.below(10) {
            0 => pod.mirror(),
            1 => pod.daemon(),
            _ => pod,
        }
    }

    /// The pod in the middle of an in-place resize.
    pub fn resized(&mut self, pod: Value) -> Value {
        let status = container("main", self.requests()).with("allocatedResources", pairs(self.requests()));
        let reason = self.pick(&["Deferred", "Infeasible"]);
        let mut pod = pod.with("status.containerStatuses", json!([status]));
        let condition = json!({"type": "PodResizePending", "status": "True", "reason": reason});
        berth_objects::raw::set_condition(&mut pod, condition);
        pod
    }

    fn add_overheads(&mut self, pod: Value) -> Value {
        let (init, side) = (container("init", self.requests()), sidecar("side", "cpu=500m"));
        match self.below(12) {
            0 => pod.with("spec.initContainers", json!([init, side])),
            1 => pod.with("spec.initContainers", json!([side, init])),
            2 => pod.with("spec.overhead", pairs("cpu=250m memory=1Gi")),
            3 => pod.with("spec.resources.requests", pairs("cpu=3")),
            _ => pod,
        }
    }

    fn add_constraint(&mut self, pod: Value) -> Value {
        let field = json!({"key": "metadata.name", "operator": self.pick(&["In", "NotIn"]), "values": [self.node_name()]});
        let zone_y = json!({"key": "zone", "operator": "In", "values": ["y"]});
        match self.below(14) {
            0 => pod.selects(self.pick(&["zone=x", "zone=y"])),
            1 => pod.requires("zone", self.pick(&["In", "NotIn"]), &["x"]),
            2 => pod.requires("rank", self.pick(&["Exists", "DoesNotExist"]), &[]),
            3 => pod.requires("rank", self.pick(&["Gt", "Lt"]), &[self.pick(&["1", "5"])]),
            4 => pod.terms(json!([{"matchFields": [field]}, {"matchExpressions": [zone_y]}])),
            _ => pod,
        }
    }
}
