//! Whether a whole gang has room in some topology domain, such as a rack.
//!
//! This is decided only where the order of placement cannot matter: for members that are alike, and that
//! depend on other nodes through at most one required level or pod affinity term. Other gangs are left to the tests
//! that compare with brute force.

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
        let levels = self.levels_of_gang(pod);
        let is_simple = terms.len() + levels.len() <= 1
            && self.role_minimums(pod).next().is_none()
            && pod_affinity::terms(pod, "podAntiAffinity").is_empty()
            && ["topologySpreadConstraints", "volumes"].iter().all(|field| pod["spec"][field].is_null());
        if waiting.len() < count || !is_simple || !waiting.iter().all(is_alike) {
            return None;
        }
        let domain_of = |node| match (terms.first(), levels.first()) {
            (Some(term), _) => pod_affinity::domain(term, node),
            (None, Some(label)) => raw::labels(node)[label].as_str(),
            (None, None) => Some("the cluster"),
        };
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
