//! What the leader remembers across restarts, and shares with its followers.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{Deserialize, Serialize};

use crate::hosts::HostOwners;

/// More might not fit in the ConfigMap.
const MAX_IN_USE: usize = 20_000;

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct Records {
    pub owners: HostOwners,
    pub in_use: InUse,
}

/// The Deployments that have had a request through a gateway. Until then, their traffic must be going round it.
#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InUse {
    api_version: Version,
    /// By UID, the replicas that each had before its first request.
    pub deployments: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
pub(crate) enum Version {
    #[default]
    #[serde(rename = "berth.dev/v1")]
    V1,
}

impl Records {
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

impl InUse {
    pub fn add(&mut self, uid: &str, replicas_before: u32) {
        if !self.deployments.contains_key(uid) && self.deployments.len() < MAX_IN_USE {
            self.deployments.insert(uid.into(), replicas_before);
        }
    }
}
