//! The kinds of object that berth reads.

use crate::decode::{RESOURCES, Resource};

/// All the objects of one kind, and where the API serves them.
#[derive(Clone, Copy, Debug)]
pub struct Collection {
    pub kind: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

pub const fn v1(kind: &'static str, group: &'static str, plural: &'static str) -> Collection {
    Collection { kind, group, version: "v1", plural, namespaced: true }
}

/// The kinds that bear on scheduling though the engine does not follow them.
const INDIRECT: [Collection; 4] = [
    v1("ResourceClaimTemplate", "resource.k8s.io", "resourceclaimtemplates"),
    Collection { namespaced: false, ..v1("PriorityClass", "scheduling.k8s.io", "priorityclasses") },
    v1("Deployment", "apps", "deployments"),
    v1("Job", "batch", "jobs"),
];

/// Every kind that a simulation reads.
pub fn collections() -> impl Iterator<Item = Collection> {
    RESOURCES.iter().map(Collection::from).chain(INDIRECT)
}

impl From<&Resource> for Collection {
    fn from(&Resource { name, group, version, plural, namespaced, .. }: &Resource) -> Self {
        Self { kind: name, group, version, plural, namespaced }
    }
}

impl Collection {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn path(&self) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/{}", self.api_version(), self.plural)
    }

    /// As RBAC and kubectl write it, such as `jobs.batch`.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}
