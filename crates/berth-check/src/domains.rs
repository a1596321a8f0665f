//! Whether a whole gang has room in some topology domain, such as a rack.
//!
//! This is decided only where the order of placement cannot matter: for members that are alike, and that
//! depend on other nodes through at most one required pod affinity term. berth places unlike members greedily,
//! and may miss a placement that exists.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{World, pod_affinity, raw};

impl World {
    /// A domain that holds `count` more members of the pod's gang once the pods that `gone` picks have left.
    /// For a gang with no pod affinity, the whole cluster is one domain.
    pub(crate) fn domain_with_room(
        &self,
        pod: &Value,
        count: usize,
        gone: impl Fn(&Value) -> bool,
    ) -> Option<&str> {
        let (waiting, terms) = (self.waiting_members(pod), pod_affinity::terms(pod, "podAffinity"));
        let is_alike =
            |other: &&Value| other["spec"] == pod["spec"] && raw::labels(other) == raw::labels(pod);
        let is_simple = terms.len() <= 1
            && pod_affinity::terms(pod, "podAntiAffinity").is_empty()
            && ["topologySpreadConstraints", "volumes"].iter().all(|field| pod["spec"][field].is_null());
        if waiting.len() < count || !is_simple || !waiting.iter().all(is_alike) {
            return None;
        }
        let domain_of =
            |node| terms.first().map_or(Some("the cluster"), |term| pod_affinity::domain(term, node));
        let domains: BTreeSet<_> = self.nodes().filter_map(domain_of).collect();
        domains.into_iter().find(|&domain| {
            let mut world = self.without(&waiting);
            waiting[..count].iter().all(|member| {
                let mut nodes = self.nodes().filter(|node| domain_of(node) == Some(domain));
                let node = nodes.find(|node| world.fits_without(member, node, &gone));
                node.inspect(|node| world.assume(member, raw::name(node))).is_some()
            })
        })
    }
}
