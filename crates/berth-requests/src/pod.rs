//! Reads what the rules need from a template, and checks the type of every field that is written later.

use std::collections::BTreeMap;

use berth_core::model::Quantity;
use serde_json::Value;

use crate::{
    Refusal, Rule, Workload,
    field::Field,
    resource::{Amount, Resource},
};

pub const GPU: &str = "nvidia.com/gpu";
pub const ACCELERATOR: &str = "cloud.google.com/gke-accelerator";
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const CLASS: &str = "cloud.google.com/compute-class";
pub const SPOT: &str = "cloud.google.com/gke-spot";
const PRIMARY_CONTAINER: &str = "autopilot.gke.io/primary-container";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub struct Pod<'a> {
    pub workload: &'a str,
    pub is_daemon: bool,
    /// `containers`, which is never empty, and then `initContainers`.
    pub containers: Vec<Container<'a>>,
    /// The index of the container that takes any increase.
    pub primary: usize,
    /// The node labels that the pod selects: from `nodeSelector` first, then from required affinity with
    /// `In`.
    pub selectors: Vec<(&'a str, &'a str)>,
    pub tolerations: Vec<Toleration<'a>>,
    pub has_anti_affinity: bool,
    pub asks_not_to_be_evicted: bool,
    pub has_pod_level_resources: bool,
    pub grace_seconds: Option<i64>,
}

impl<'a> Pod<'a> {
    pub fn read(workload: &Workload<'a>, template: &'a Value) -> Result<Self, Refusal> {
        let path = crate::template_pointer(workload.kind).unwrap_or_default().replace('/', ".");
        let root = Field { value: template, path };
        let (metadata, spec) = (root.get("metadata")?, root.get("spec")?);
        let (annotations, affinity) = (metadata.get("annotations")?, spec.get("affinity")?);

        let mut is_daemon = workload.kind == "DaemonSet";
        for owner in metadata.get("ownerReferences")?.items()? {
            is_daemon |= owner.get("kind")?.text()? == "DaemonSet";
        }
        let containers = containers(&spec)?;
        let primary = annotations.get(PRIMARY_CONTAINER)?.text()?;
        let is_primary = |it: &Container| it.is_app && !primary.is_empty() && it.name == primary;
        let (pod_level, selectors) = (spec.get("resources")?, selectors(&spec, &affinity)?);
        let tolerations = spec.get("tolerations")?.items()?;
        Ok(Self {
            workload: workload.name,
            is_daemon,
            primary: containers.iter().position(is_primary).unwrap_or(0),
            containers,
            selectors,
            tolerations: tolerations.iter().map(Toleration::read).collect::<Result<_, _>>()?,
            has_anti_affinity: !affinity.get("podAntiAffinity")?.get(REQUIRED)?.items()?.is_empty(),
            asks_not_to_be_evicted: annotations.get(SAFE_TO_EVICT)?.text()? == "false",
            has_pod_level_resources: !quantities(&pod_level.get("requests")?)?.is_empty()
                || !quantities(&pod_level.get("limits")?)?.is_empty(),
            grace_seconds: spec.get("terminationGracePeriodSeconds")?.integer()?,
        })
    }

    /// The first value that the pod selects for a node label.
    pub fn selected(&self, label: &str) -> Option<&'a str> {
        self.selectors.iter().find(|(key, _)| *key == label).map(|(_, value)| *value)
    }

    pub fn is_spot(&self) -> bool {
        self.selected(SPOT) == Some("true")
    }

    pub fn has_extended_duration(&self) -> bool {
        self.asks_not_to_be_evicted && !self.is_spot()
    }

    pub fn gpus(&self) -> Amount {
        self.containers.iter().map(Container::gpus).sum()
    }

    /// The sum of the app containers' requests.
    pub fn total(&self, resource: Resource) -> Amount {
        self.containers.iter().filter(|it| it.is_app).filter_map(|it| it.requests.get(resource)).sum()
    }
}

fn containers<'a>(spec: &Field<'a>) -> Result<Vec<Container<'a>>, Refusal> {
    let mut containers = Vec::new();
    for list in ["containers", "initContainers"] {
        let field = spec.get(list)?;
        for (index, container) in field.items()?.iter().enumerate() {
            let resources = container.get("resources")?;
            containers.push(Container {
                list,
                index,
                name: container.get("name")?.text()?,
                is_app: list == "containers" || container.get("restartPolicy")?.text()? == "Always",
                requests: Resources::read(&resources.get("requests")?)?,
                limits: Resources::read(&resources.get("limits")?)?,
            });
        }
        if containers.is_empty() {
            return Err(field.invalid("must hold at least one container"));
        }
    }
    Ok(containers)
}

fn selectors<'a>(spec: &Field<'a>, affinity: &Field<'a>) -> Result<Vec<(&'a str, &'a str)>, Refusal> {
    let mut selectors = Vec::new();
    for (key, value) in spec.get("nodeSelector")?.entries()? {
        selectors.push((key, value.text()?));
    }
    for term in affinity.get("nodeAffinity")?.get(REQUIRED)?.get("nodeSelectorTerms")?.items()? {
        for expression in term.get("matchExpressions")?.items()? {
            if expression.get("operator")?.text()? == "In" {
                let key = expression.get("key")?.text()?;
                for value in expression.get("values")?.items()? {
                    selectors.push((key, value.text()?));
                }
            }
        }
    }
    Ok(selectors)
}

fn quantities<'a>(field: &Field<'a>) -> Result<BTreeMap<&'a str, Quantity>, Refusal> {
    field.entries()?.into_iter().map(|(name, value)| Ok((name, value.quantity()?))).collect()
}

pub struct Container<'a> {
    /// `containers` or `initContainers`.
    pub list: &'static str,
    pub index: usize,
    pub name: &'a str,
    /// Whether the container runs for the pod's whole life, which a sidecar does too.
    pub is_app: bool,
    pub requests: Resources<'a>,
    pub limits: Resources<'a>,
}

impl Container<'_> {
    pub fn gpus(&self) -> Amount {
        self.limits.stated.get(GPU).or(self.requests.stated.get(GPU)).map_or(0, |count| count.units())
    }
}

/// A container's requests or its limits.
pub struct Resources<'a> {
    pub stated: BTreeMap<&'a str, Quantity>,
    /// New amounts, with the rules that led to each.
    pub changed: BTreeMap<Resource, (Amount, Vec<Rule>)>,
}

impl<'a> Resources<'a> {
    fn read(field: &Field<'a>) -> Result<Self, Refusal> {
        Ok(Self { stated: quantities(field)?, changed: BTreeMap::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.stated.get(name).is_some_and(|amount| amount.millis() > 0)
    }

    pub fn before(&self, resource: Resource) -> Option<Amount> {
        self.stated.get(resource.name()).map(|&quantity| resource.amount(quantity))
    }

    /// The amount after the changes so far. Zero counts as unset.
    pub fn get(&self, resource: Resource) -> Option<Amount> {
        let changed = self.changed.get(&resource).map(|(amount, _)| *amount);
        changed.or_else(|| self.before(resource)).filter(|&amount| amount > 0)
    }

    pub fn set(&mut self, resource: Resource, amount: Amount, rule: Rule) {
        if amount != self.get(resource).unwrap_or(0) {
            let (current, rules) = self.changed.entry(resource).or_default();
            *current = amount;
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    }
}

pub struct Toleration<'a> {
    pub key: &'a str,
    /// `None` for the operator `Exists`.
    pub value: Option<&'a str>,
    /// Whether it covers the effect `NoSchedule`.
    pub no_schedule: bool,
}

impl<'a> Toleration<'a> {
    fn read(field: &Field<'a>) -> Result<Self, Refusal> {
        let exists = field.get("operator")?.text()? == "Exists";
        Ok(Self {
            key: field.get("key")?.text()?,
            value: (!exists).then_some(field.get("value")?.text()?),
            no_schedule: matches!(field.get("effect")?.text()?, "" | "NoSchedule"),
        })
    }
}
