//! The rules file. `rules.yaml` explains each key.

use std::{collections::BTreeMap, time::Duration};

use berth_core::{config::RequestRules, model::Quantity};
use serde::Deserialize;

use crate::resource::{self, Amount, Amounts, GI, MI, Resource, divide_up, round_up};

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rules {
    #[serde(rename = "version")]
    _version: u32,
    pub(crate) general_purpose: Class,
    pub(crate) classes: BTreeMap<String, Class>,
    pub(crate) gpus: BTreeMap<String, Class>,
    pub(crate) daemon_set: Class,
    pub(crate) gpu_taints: Vec<String>,
    pub(crate) not_separation: Vec<String>,
    extended_duration_days: u16,
    pub(crate) spot_grace_seconds: u32,
}

impl Rules {
    /// The tables that these settings hold, or else the built-in ones.
    pub fn configured(settings: &RequestRules) -> Result<Self, Error> {
        Self::parse(settings.tables.as_deref().unwrap_or(crate::BUILTIN))
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        // The version is checked first, since errors about the keys of another version would only confuse.
        let Versioned { version } = from_yaml(text)?;
        if version != VERSION {
            return Err(Error(format!("version: this berth reads version {VERSION}, not {version}")));
        }
        from_yaml(text)
    }

    /// For each `gke-accelerator`, the CPU and memory that a node's DaemonSets may request together.
    pub fn daemon_set_allowances(&self) -> impl Iterator<Item = (&str, Allowance)> {
        self.gpus.iter().filter_map(|(name, gpu)| Some((name.as_str(), gpu.daemon_set_allowance?)))
    }

    pub fn extended_duration(&self) -> Duration {
        Duration::from_hours(24 * u64::from(self.extended_duration_days))
    }
}

fn from_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Error> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| Error(error.to_string()))
}

/// The defaults, minimums and maximums of a compute class, of a GPU type, or of DaemonSets.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Class {
    pub default: Row,
    pub minimum: Row,
    pub minimum_without_bursting: Row,
    pub maximum: Row,
    pub ratio: Option<Ratio>,
    pub cpu_step: Option<PositiveQuantity>,
    pub always_bursts: bool,
    pub always_local_ssd: bool,
    pub separated: Option<Overrides>,
    pub architectures: BTreeMap<String, Row>,
    pub cpu_platforms: BTreeMap<String, Row>,
    pub default_series: Option<String>,
    pub series: BTreeMap<String, Series>,
    pub counts: BTreeMap<u32, Overrides>,
    pub daemon_set_allowance: Option<Allowance>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    pub default: Row,
    pub minimum: Row,
    pub maximum: Row,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Series {
    pub maximum: Row,
    pub with_local_ssd: Row,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    pub cpu: PositiveQuantity,
    pub memory: PositiveQuantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Row(BTreeMap<Resource, PositiveQuantity>);

impl Row {
    pub fn amounts(&self) -> Amounts {
        self.0.iter().map(|(&resource, figure)| (resource, resource.amount(figure.0))).collect()
    }
}

/// A quantity above zero and at most 1Pi.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Quantity")]
pub struct PositiveQuantity(pub Quantity);

impl TryFrom<Quantity> for PositiveQuantity {
    type Error = &'static str;

    fn try_from(quantity: Quantity) -> Result<Self, Self::Error> {
        if quantity.millis() <= 0 {
            return Err("a figure must be above 0; leave it out to have none");
        }
        resource::check_range(quantity).map(Self)
    }
}

/// The allowed range of memory per CPU, in thousandths of a GiB per vCPU.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "RatioRange")]
pub struct Ratio {
    lowest: Amount,
    highest: Amount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RatioRange {
    lowest: PositiveQuantity,
    highest: PositiveQuantity,
}

impl TryFrom<RatioRange> for Ratio {
    type Error = &'static str;

    fn try_from(ends: RatioRange) -> Result<Self, Self::Error> {
        let (lowest, highest) = (ends.lowest.0.millis(), ends.highest.0.millis());
        let is_valid = lowest <= highest && highest <= 1_000_000;
        is_valid.then_some(Self { lowest, highest }).ok_or("ratio: needs lowest <= highest <= 1000")
    }
}

impl Ratio {
    /// Millicores and ratios are both in thousandths.
    const SCALE: Amount = 1000 * 1000;

    /// The least memory, in whole Mi, that goes with this much CPU.
    pub fn least_memory(self, cpu: Amount) -> Amount {
        round_up(divide_up(cpu.saturating_mul(self.lowest * GI), Self::SCALE), MI)
    }

    /// The least CPU that goes with this much memory.
    pub fn least_cpu(self, memory: Amount) -> Amount {
        divide_up(memory.saturating_mul(Self::SCALE), self.highest * GI)
    }
}
