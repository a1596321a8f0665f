//! Who answers for a host.

use berth_gateway::{
    deployment::Deployment,
    hosts::{HostOwners, names},
    settings::Defaults,
};

use crate::settings::{object, parse};

fn deployment(namespace: &str, created: &str, hosts: &str) -> Deployment {
    let read = parse(object(&format!("target=1 berth.dev/hosts={hosts}"), ""), &Defaults::default());
    Deployment { namespace: namespace.into(), uid: namespace.into(), created: created.into(), ..read }
}

fn holder(owners: &mut HostOwners, deployments: &[&Deployment], host: &str) -> Option<String> {
    let is_namespace = |name: &str| deployments.iter().any(|it| it.namespace == name);
    owners
        .assign(deployments.to_vec(), is_namespace)
        .routes
        .get(host)
        .map(|deployment| deployment.namespace.clone())
}

#[test]
fn a_host_stays_with_its_namespace_until_that_lets_it_go() {
    let (owner, elder) = (deployment("shop", "2026", "API.test."), deployment("rival", "2020", "api.test"));
    let mut owners = HostOwners::default();
    assert_eq!(holder(&mut owners, &[&owner], "api.test").unwrap(), "shop");
    assert_eq!(holder(&mut owners, &[&elder, &owner], "api.test").unwrap(), "shop");
    assert_eq!(owners.assign(vec![&elder, &owner], |_| true).refused, [(&elder, "api.test".into())]);
    assert_eq!(holder(&mut owners, &[&elder], "api.test").unwrap(), "rival");
}

#[test]
fn nobody_can_take_a_deployments_own_name() {
    let (owner, squatter) = (deployment("shop", "2026", ""), deployment("rival", "2020", "model.shop"));
    let mut owners = HostOwners::default();
    assert_eq!(owners.assign(vec![&squatter], |_| true).refused.len(), 1);
    assert_eq!(holder(&mut owners, &[&squatter, &owner], "model.shop").unwrap(), "shop");
}

#[test]
fn a_later_namespace_does_not_take_a_host_that_its_name_spells() {
    let (owner, namesake) = (deployment("shop", "2026", "model.dev"), deployment("dev", "2027", ""));
    let mut owners = HostOwners::default();
    assert_eq!(holder(&mut owners, &[&owner], "model.dev").unwrap(), "shop");
    assert_eq!(holder(&mut owners, &[&owner, &namesake], "model.dev").unwrap(), "shop");
    assert_eq!(holder(&mut owners, &[&owner, &namesake], "model.dev.svc").unwrap(), "dev");
}

#[test]
fn the_first_format_of_the_owners_opens_whole_and_a_later_one_is_refused() {
    let stored = r#"{"apiVersion":"berth.dev/v1","hosts":{"api.test":"shop"}}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<HostOwners>(stored).unwrap()).unwrap(), stored);
    assert!(serde_json::from_str::<HostOwners>(&stored.replace("v1", "v2")).is_err());
}

#[test]
fn a_port_a_final_dot_and_a_service_suffix_make_no_difference() {
    for host in ["model.ml", "model.ml:80", "model.ml.", "model.ml.svc", "model.ml.svc.cluster.local.:8080"] {
        assert!(names(host).any(|name| ["model.ml", "model.ml.svc"].contains(&name)), "{host}");
    }
    assert!(
        names("model.ml.svcs")
            .chain(names("model.ml.test"))
            .all(|name| !["model.ml", "model.ml.svc"].contains(&name))
    );
}

#[test]
fn a_host_is_free_once_its_namespace_is_being_deleted() {
    let (owner, rival) = (deployment("shop", "2020", "api.test"), deployment("rival", "2026", "api.test"));
    let mut owners = HostOwners::default();
    assert_eq!(holder(&mut owners, &[&owner, &rival], "api.test").unwrap(), "shop");
    assert_eq!(owners.assign(vec![&owner, &rival], |name| name == "rival").routes["api.test"], &rival);
}
