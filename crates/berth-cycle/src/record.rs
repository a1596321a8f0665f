//! The state of a cycle. Each step is stored here before it is taken, so that a cycle can be resumed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    offer::Offer,
    pod::PodRef,
    pool::{Node, Pool},
    rules::Mode,
    workload::Workload,
};

const API_VERSION: &str = "berth.dev/v2";
/// The same format, without the fields that have a default.
const FIRST_API_VERSION: &str = "berth.dev/v1";
/// The record of a larger pool might not fit in a ConfigMap.
pub const MAX_NODES: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    api_version: String,
    pub selector: String,
    /// The selector of the nodes to cycle, if they are not the whole pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    pub mode: Mode,
    pub started: Timestamp,
    /// When the timeouts last started: at the start, or at the resumption after a failure.
    pub resumed: Timestamp,
    /// How many nodes the pool is to end with.
    pub size: usize,
    pub nodes: BTreeMap<String, Member>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_types: Vec<NodeType>,
    /// Nodes that the provider has been asked for, and that have not registered.
    pub ordered: Option<Order>,
    /// The zones that those nodes were asked for in, with the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ordered_zones: Vec<String>,
    /// Nodes that have gone unasked since the last resize. The provider may still count them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disturbed: Vec<Disturbed>,
    /// A call that may have begun, and is not known to have ended.
    pub call: Option<PendingCall>,
    /// Since when the next wave has waited for workloads to recover, or for a node that can be drained.
    pub stalled_since: Option<Timestamp>,
    pub failure: Option<String>,
    /// `namespace/name`. It is stored because a resumed cycle may have no node to look it up from.
    pub machine_deployment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Member {
    pub uid: String,
    pub stage: Stage,
    /// For an old node, its index in [`Record::node_types`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_type: Option<usize>,
}

impl Member {
    pub fn new(node: &Node, stage: Stage) -> Self {
        Self { uid: node.uid.clone(), stage, node_type: None }
    }
}

/// Old nodes that are in the same zone and offer the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeType {
    pub zone: String,
    pub offer: Offer,
    pub nodes: usize,
    /// How many of them have a successor that is Ready.
    pub replaced: usize,
}

/// A workload that the current wave has evicted pods of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disturbed {
    pub workload: Workload,
    /// How many of its pods were Ready before.
    pub ready: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// ```text
/// Old ⇄ Draining ⇄ Detaching ─► Removing ─► (gone)      (ordered) ─► Joining ─► New
///                           └─► Reimaging ─────────────────────────────────────►┘
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Stage {
    Old,
    Draining {
        since: Timestamp,
        /// The members of its gangs that run on other nodes.
        #[serde(rename = "along")]
        remote_pods: Vec<PodRef>,
    },
    Detaching {
        since: Timestamp,
    },
    Removing {
        since: Timestamp,
    },
    Reimaging {
        since: Timestamp,
        /// [`Node::boot`] before the call.
        boot: String,
    },
    Joining {
        since: Timestamp,
    },
    New,
}

impl Stage {
    pub fn is_old(&self) -> bool {
        !matches!(self, Self::Joining { .. } | Self::New)
    }

    pub fn is_draining(&self) -> bool {
        matches!(self, Self::Draining { .. } | Self::Detaching { .. })
    }

    pub fn is_cordoned(&self) -> bool {
        self.is_old() && *self != Self::Old
    }

    /// When the stage began, or `None` if it has no timeout.
    pub fn since(&mut self) -> Option<&mut Timestamp> {
        match self {
            Self::Old | Self::New => None,
            Self::Draining { since, .. }
            | Self::Detaching { since }
            | Self::Removing { since }
            | Self::Reimaging { since, .. }
            | Self::Joining { since } => Some(since),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub nodes: usize,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingCall {
    pub call: Call,
    pub since: Timestamp,
}

/// What a provider is asked to do. The size to ask for is [`Record::provider_size`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    Resize,
    Remove(String),
    Reimage(String),
}

impl Record {
    pub fn new(selector: &str, mode: Mode, pool: &Pool, now: Timestamp) -> Self {
        let member = |node: &Node| (node.name.clone(), Member::new(node, Stage::Old));
        Self {
            api_version: API_VERSION.into(),
            selector: selector.into(),
            mode,
            started: now,
            resumed: now,
            size: pool.nodes.len(),
            nodes: pool.nodes.values().map(member).collect(),
            ..Self::default()
        }
    }

    /// Leaves all nodes but the chosen ones as they are. They count towards the pool's size and budgets.
    pub fn restrict(&mut self, only: &str, chosen: &Pool) {
        self.only = Some(only.into());
        for (_, member) in self.nodes.iter_mut().filter(|(name, _)| !chosen.nodes.contains_key(*name)) {
            member.stage = Stage::New;
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let version = &value["apiVersion"];
        if version != API_VERSION && version != FIRST_API_VERSION {
            return Err(format!("apiVersion: found {version}, and this berth reads up to {API_VERSION}"));
        }
        let record: Self = serde_path_to_error::deserialize(value).map_err(|error| error.to_string())?;
        let of_types = record.node_types.iter().map(|old| old.nodes.max(old.replaced));
        if of_types.chain([record.size, record.ordered(), record.lost]).any(|nodes| nodes > 2 * MAX_NODES) {
            return Err("size: more nodes than a pool may have".into());
        }
        Ok(Self { api_version: API_VERSION.into(), ..record })
    }

    /// Notes the zone and the offer of each old node that has no type yet.
    pub fn classify(&mut self, pool: &Pool) {
        let unclassified =
            self.nodes.iter_mut().filter(|(_, it)| it.stage.is_old() && it.node_type.is_none());
        for (member, node) in unclassified.filter_map(|(name, member)| Some((member, pool.nodes.get(name)?)))
        {
            let is_alike = |old: &NodeType| old.zone == node.zone && old.offer == node.offer;
            let index = self.node_types.iter().position(is_alike).unwrap_or(self.node_types.len());
            match self.node_types.get_mut(index) {
                Some(old) => old.nodes += 1,
                None => {
                    let (zone, offer) = (node.zone.clone(), node.offer.clone());
                    self.node_types.push(NodeType { zone, offer, nodes: 1, replaced: 0 });
                }
            }
            member.node_type = Some(index);
        }
    }

    pub fn count(&self, wanted: impl Fn(&Stage) -> bool) -> usize {
        self.nodes.values().filter(|member| wanted(&member.stage)).count()
    }

    pub fn named(&self, wanted: impl Fn(&Stage) -> bool) -> Vec<String> {
        self.nodes.iter().filter(|(_, member)| wanted(&member.stage)).map(|(name, _)| name.clone()).collect()
    }

    /// The old nodes, each with whether it is usable.
    pub fn usability(&self, pool: &Pool) -> BTreeMap<String, bool> {
        let is_usable = |name: &String| pool.nodes.get(name).is_some_and(Node::is_usable);
        self.named(Stage::is_old).into_iter().map(|name| (name.clone(), is_usable(&name))).collect()
    }

    pub fn set_stage(&mut self, node: &str, stage: Stage) {
        if let Some(member) = self.nodes.get_mut(node) {
            member.stage = stage;
        }
    }

    pub fn ordered(&self) -> usize {
        self.ordered.map_or(0, |order| order.nodes)
    }

    pub fn set_ordered(&mut self, nodes: usize, now: Timestamp) {
        let since = self.ordered.filter(|order| nodes <= order.nodes).map_or(now, |order| order.since);
        self.ordered = (nodes > 0).then_some(Order { nodes, since });
        self.ordered_zones.truncate(nodes);
    }

    /// The size that the provider has, or is being asked to have.
    pub fn provider_size(&self) -> usize {
        self.count(|stage| !matches!(stage, Stage::Removing { .. })) + self.ordered()
    }

    /// How many nodes are new or have been ordered.
    pub fn renewed(&self) -> usize {
        self.count(|stage| !stage.is_old()) + self.ordered()
    }

    /// Restarts the timeouts if the cycle had failed, or it would fail again at once.
    pub fn resume(&mut self, now: Timestamp) {
        if self.failure.take().is_some() {
            self.restart_timeouts(now);
        }
    }

    pub(crate) fn restart_timeouts(&mut self, now: Timestamp) {
        let stages = self.nodes.values_mut().filter_map(|member| member.stage.since());
        for since in stages.chain(self.ordered.as_mut().map(|order| &mut order.since)) {
            *since = now;
        }
        (self.resumed, self.stalled_since) = (now, None);
        // The operator may have removed a new node that would not start, so the resize is repeated.
        if self.ordered() + self.count(|stage| matches!(stage, Stage::Joining { .. })) > 0 {
            self.call.get_or_insert(PendingCall { call: Call::Resize, since: now });
        }
    }
}

/// The name of a pool's record and Lease. It must never change, so the hash is spelt out: 64-bit FNV-1a.
pub fn name_for(selector: &str) -> String {
    let compact = selector.replace("==", "=").replace(char::is_whitespace, "");
    let mut terms: Vec<_> = compact.split(',').collect();
    terms.sort_unstable();
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("berth-cycle-{:016x}", terms.join(",").bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}
