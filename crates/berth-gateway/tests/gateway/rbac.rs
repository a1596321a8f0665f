//! The shipped ClusterRole keeps up with what the gateway watches and writes.

use std::collections::BTreeSet;

use berth_gateway::control::permissions;
use berth_objects::{
    manifest::{Keep, Reader},
    raw::{items, text},
};

#[test]
fn the_cluster_role_allows_exactly_what_the_gateway_needs() {
    let manifest = include_bytes!("../../../../manifests/gateway/rbac.yaml");
    let role = Reader::new(Keep::Whole).parse("rbac", &manifest[..]).of_kind("ClusterRole").next().unwrap();
    let mut allowed = BTreeSet::new();
    for rule in items(&role["rules"]) {
        let listed = |field: &str| items(&rule[field]).iter().map(text);
        for group in listed("apiGroups") {
            for resource in listed("resources") {
                allowed.extend(listed("verbs").map(|verb| (verb, group, resource)));
            }
        }
    }
    assert_eq!(allowed, permissions().iter().map(|it| (it.verb, it.group, it.resource)).collect());
}
