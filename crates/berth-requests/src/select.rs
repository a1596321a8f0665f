//! Picks the bounds that apply to one pod, or says why there are none.

use std::collections::{BTreeMap, HashSet};

use crate::{
    Rule, Rules,
    pod::{ACCELERATOR, ARCHITECTURE, CLASS, GPU, Pod},
    resource::{Amount, Amounts, Resource},
    rules::{Allowance, Class, Overrides, Ratio},
};

const CPU_PLATFORM: &str = "supported-cpu-platform.cloud.google.com/";
const GPUS_ON_NODE: &str = "cloud.google.com/gke-accelerator-count";
const LOCAL_SSD: &str = "cloud.google.com/gke-ephemeral-storage-local-ssd";
const SERIES: &str = "cloud.google.com/machine-family";
const TPU: &str = "google.com/tpu";
const TPU_TYPE: &str = "cloud.google.com/gke-tpu-accelerator";
/// The class whose figures apply to a pod that selects only a machine series.
const SERIES_CLASS: &str = "Performance";
/// The compute class that a GPU pod may name. The bounds come from the pod's GPU type.
const GPU_CLASS: &str = "Accelerator";

/// Why a pod has no bounds. Each text is a phrase that follows the workload's name.
pub enum Unbounded {
    Refused(String),
    /// Autopilot may well admit it, but the tables do not say on what terms.
    NoFigures(String),
}

impl From<String> for Unbounded {
    fn from(refusal: String) -> Self {
        Self::Refused(refusal)
    }
}

/// The defaults, minimums and maximums that apply to one pod.
pub struct Bounds {
    pub default: Amounts,
    pub minimum: Amounts,
    pub maximum: Amounts,
    /// Why the minimums are higher than usual.
    pub separation: Option<Rule>,
    /// The GPU type whose DaemonSet allowance is the maximum.
    pub allowance_of: Option<String>,
    pub ratio: Option<Ratio>,
    pub cpu_step: Option<Amount>,
    pub bursting: bool,
}

impl Bounds {
    fn new(class: &Class, bursting: bool) -> Self {
        let bursting = bursting || class.always_bursts;
        let mut minimum = class.minimum.amounts();
        if !bursting {
            minimum.extend(class.minimum_without_bursting.amounts());
        }
        Self {
            default: class.default.amounts(),
            minimum,
            maximum: class.maximum.amounts(),
            separation: None,
            allowance_of: None,
            ratio: class.ratio,
            cpu_step: if bursting { None } else { class.cpu_step.map(|step| step.0.millis()) },
            bursting,
        }
    }

    fn replace(&mut self, overrides: &Overrides) {
        self.default.extend(overrides.default.amounts());
        self.minimum.extend(overrides.minimum.amounts());
        self.maximum.extend(overrides.maximum.amounts());
    }
}

pub fn bounds(rules: &Rules, bursting: bool, pod: &Pod) -> Result<Bounds, Unbounded> {
    if pod.has_pod_level_resources {
        let refusal = "sets spec.resources, but the rules size containers: move the figures to them";
        return Err(Unbounded::Refused(refusal.into()));
    }
    if let Some(init) = pod.containers.iter().find(|it| !it.is_app && it.gpus() > 0) {
        return Err(format!("asks for {GPU} in init container '{}', which is not allowed", init.name).into());
    }
    if pod.is_daemon {
        return Ok(daemon_set(rules, bursting, pod));
    }
    let class = class(rules, pod)?;
    let mut bounds = Bounds::new(class, bursting);
    if pod.gpus() > 0 {
        bounds.replace(gpu_count(class, pod)?);
        if !bounds.maximum.contains_key(&Resource::Cpu) && !bounds.maximum.contains_key(&Resource::Memory) {
            let name = pod.selected(ACCELERATOR).unwrap_or_default();
            return Err(Unbounded::NoFigures(format!("asks for {} of {name}", pod.gpus())));
        }
    }
    narrow_to_hardware(class, pod, &mut bounds.maximum)?;
    if let (Some(separated), Some(reason)) = (&class.separated, separation(rules, pod)) {
        bounds.replace(separated);
        bounds.separation = Some(reason);
    }
    Ok(bounds)
}

fn daemon_set(rules: &Rules, bursting: bool, pod: &Pod) -> Bounds {
    let mut bounds = Bounds::new(&rules.daemon_set, bursting);
    for (gpu, Allowance { cpu, memory }) in rules.daemon_set_allowances() {
        if pod.selectors.contains(&(ACCELERATOR, gpu)) {
            for (resource, allowance) in [(Resource::Cpu, cpu), (Resource::Memory, memory)] {
                let allowance = resource.amount(allowance.0);
                let maximum = bounds.maximum.entry(resource).or_insert(allowance);
                *maximum = allowance.min(*maximum);
            }
            bounds.allowance_of = Some(gpu.into());
        }
    }
    bounds
}

fn class<'r>(rules: &'r Rules, pod: &Pod) -> Result<&'r Class, Unbounded> {
    let has_tpus =
        pod.containers.iter().any(|it| [&it.requests, &it.limits].iter().any(|side| side.has(TPU)));
    if has_tpus || pod.selected(TPU_TYPE).is_some() {
        return Err(Unbounded::NoFigures("asks for TPUs".into()));
    }
    let class = match (pod.selected(CLASS), pod.gpus()) {
        (Some(GPU_CLASS) | None, 1..) => &rules.general_purpose,
        (Some(name), _) => look_up(&rules.classes, CLASS, name)?,
        (None, _) if pod.selected(SERIES).is_some() => look_up(&rules.classes, CLASS, SERIES_CLASS)?,
        (None, _) => &rules.general_purpose,
    };
    let tolerates_gpus = pod.tolerations.iter().any(|it| it.key == GPU && it.value.is_none());
    match (pod.selected(ACCELERATOR), pod.gpus()) {
        (None, 0) if tolerates_gpus => Err(format!("tolerates {GPU} but asks for no GPU").into()),
        (None, 0) => Ok(class),
        (None, _) => Err(format!("asks for {GPU} but selects no GPU type with {ACCELERATOR}").into()),
        (Some(_), 0) => Err(format!("selects {ACCELERATOR} but has no {GPU} limit").into()),
        (Some(name), _) => look_up(&rules.gpus, ACCELERATOR, name),
    }
}

fn gpu_count<'r>(gpu: &'r Class, pod: &Pod) -> Result<&'r Overrides, String> {
    let (name, count) = (pod.selected(ACCELERATOR).unwrap_or_default(), pod.gpus());
    let allowed = || list(gpu.counts.keys());
    let figures = u32::try_from(count).ok().and_then(|count| gpu.counts.get(&count));
    let figures = figures.ok_or_else(|| {
        format!("asks for {count} GPUs, but the counts allowed for {name} are {}", allowed())
    })?;
    let fits = |on_node: u32| gpu.counts.contains_key(&on_node) && Amount::from(on_node) >= count;
    match pod.selected(GPUS_ON_NODE) {
        Some(on_node) if !on_node.parse().is_ok_and(fits) => Err(format!(
            "selects {GPUS_ON_NODE} '{on_node}', which must be one of {} and at least its {count} GPUs",
            allowed()
        )),
        _ => Ok(figures),
    }
}

fn narrow_to_hardware(class: &Class, pod: &Pod, maximum: &mut Amounts) -> Result<(), Unbounded> {
    let local_ssd = pod.selected(LOCAL_SSD) == Some("true");
    if local_ssd && class.always_local_ssd {
        return Err(
            format!("selects {LOCAL_SSD}, which is not allowed on nodes that always have Local SSD").into()
        );
    }
    if let Some(row) = pod.selected(ARCHITECTURE).and_then(|name| class.architectures.get(name)) {
        maximum.extend(row.amounts());
    }
    if let Some(platform) = pod.selectors.iter().find_map(|(key, _)| key.strip_prefix(CPU_PLATFORM)) {
        let rows = class.cpu_platforms.iter().filter(|(start, _)| platform.starts_with(*start));
        let figures: Vec<_> = rows.flat_map(|(_, row)| row.amounts()).collect();
        if figures.is_empty() {
            return Err(format!(
                "selects the CPU platform '{platform}', which its compute class does not offer"
            )
            .into());
        }
        maximum.extend(figures);
    }
    if let Some(name) = pod.selected(SERIES).or(class.default_series.as_deref())
        && !class.series.is_empty()
    {
        let series = look_up(&class.series, SERIES, name)?;
        maximum.extend(series.maximum.amounts());
        if local_ssd {
            maximum.extend(series.with_local_ssd.amounts());
        }
    }
    Ok(())
}

/// The reason why the pod cannot share a node freely, which raises its minimums. A pod uses workload
/// separation if it selects a label of the user's own and tolerates the matching taint.
fn separation(rules: &Rules, pod: &Pod) -> Option<Rule> {
    let tolerations = pod.tolerations.iter().filter(|it| it.no_schedule);
    let tolerated: HashSet<_> = tolerations.filter_map(|it| Some((it.key, it.value?))).collect();
    let is_users = |key: &str| !rules.not_separation.iter().any(|start| key.starts_with(start));
    if pod.has_anti_affinity {
        Some(Rule::ANTI_AFFINITY)
    } else if pod.selectors.iter().any(|selector| tolerated.contains(selector) && is_users(selector.0)) {
        Some(Rule::WORKLOAD_SEPARATION)
    } else {
        pod.has_extended_duration().then_some(Rule::EXTENDED_DURATION)
    }
}

fn look_up<'r, T>(table: &'r BTreeMap<String, T>, label: &str, name: &str) -> Result<&'r T, Unbounded> {
    table.get(name).ok_or_else(|| Unbounded::NoFigures(format!("selects {label} '{name}'")))
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
