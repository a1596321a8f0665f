//! Which Deployment answers for each host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{deployment::Deployment, records::Version};

/// More hosts might not fit in the ConfigMap.
const MAX_OWNED_HOSTS: usize = 3000;

/// The namespace that owns each annotated host, for as long as one of its Deployments asks for it. This is
/// stored, because no field of a Deployment tells who asked first.
#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HostOwners {
    api_version: Version,
    hosts: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Table<'a> {
    pub routes: BTreeMap<String, &'a Deployment>,
    /// The hosts that Deployments have asked for and not been given.
    pub refused: Vec<(&'a Deployment, String)>,
}

impl HostOwners {
    /// Gives each host to one of `deployments`, which are all that are served. Each always gets its `.svc` name.
    /// It also gets `name.namespace`, unless another namespace owned that host before its own namespace existed.
    /// `is_namespace` is false for a namespace that is being deleted, which has no claim to a host.
    pub fn assign<'a>(
        &mut self,
        mut deployments: Vec<&'a Deployment>,
        is_namespace: impl Fn(&str) -> bool,
    ) -> Table<'a> {
        deployments.sort_by_key(|it| (&it.created, &it.namespace, &it.name));
        let claimants = || deployments.iter().filter(|it| is_namespace(&it.namespace));
        let requested = || claimants().flat_map(|&it| it.hosts.iter().map(move |host| (it, host)));
        let is_owned = |(it, host): &(&Deployment, &String)| self.hosts.get(*host) == Some(&it.namespace);
        self.hosts =
            requested().filter(is_owned).map(|(it, host)| (host.clone(), it.namespace.clone())).collect();

        let mut table = Table::default();
        for &deployment in &deployments {
            let Deployment { name, namespace, .. } = deployment;
            table.routes.insert(format!("{name}.{namespace}.svc"), deployment);
            let Some(host) = deployment.own_host() else { continue };
            match self.hosts.get(&host) {
                Some(owner) if owner != namespace => table.refused.push((deployment, host)),
                _ => _ = table.routes.insert(host, deployment),
            }
        }
        for (deployment, host) in requested() {
            let names_another_namespace = host
                .split_once('.')
                .is_some_and(|(_, rest)| rest != deployment.namespace && is_namespace(rest));
            let is_free = !names_another_namespace
                && !table.routes.contains_key(host)
                && !self.hosts.contains_key(host);
            if is_free && self.hosts.len() < MAX_OWNED_HOSTS {
                self.hosts.insert(host.clone(), deployment.namespace.clone());
            }
            if self.hosts.get(host) == Some(&deployment.namespace) {
                table.routes.entry(host.clone()).or_insert(deployment);
            }
            if table.routes.get(host).is_none_or(|owner| owner.uid != deployment.uid) {
                table.refused.push((deployment, host.clone()));
            }
        }
        table
    }
}

/// The names that a lower-case `Host` may be routed by: itself, and its start up to a `.svc`.
pub fn names(host: &str) -> impl Iterator<Item = &str> {
    let host = host.split(':').next().unwrap_or(host);
    let host = host.strip_suffix('.').unwrap_or(host);
    let up_to_svc = host.rmatch_indices(".svc").filter_map(move |(at, svc)| {
        let rest = &host[at + svc.len()..];
        (rest.is_empty() || rest.starts_with('.')).then_some(&host[..at + svc.len()])
    });
    std::iter::once(host).chain(up_to_svc)
}
