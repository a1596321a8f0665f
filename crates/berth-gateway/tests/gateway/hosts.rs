//! Who answers for a host.

use berth_gateway::{
    deployment::Deployment,
    hosts::{Claims, names},
    settings::Defaults,
};

use crate::settings::object;

fn deployment(namespace: &str, created: &str, hosts: &str) -> Deployment {
    let read =
        Deployment::read(&object(&format!("target=1 berth.dev/hosts={hosts}"), ""), &Defaults::default());
    Deployment { namespace: namespace.into(), uid: namespace.into(), created: created.into(), ..read }
}

fn holder(claims: &mut Claims, deployments: &[&Deployment], host: &str) -> Option<String> {
    let is_namespace = |name: &str| deployments.iter().any(|it| it.namespace == name);
    claims
        .settle(deployments.to_vec(), is_namespace)
        .routes
        .get(host)
        .map(|deployment| deployment.namespace.clone())
}

#[test]
fn a_host_stays_with_its_namespace_until_that_lets_it_go() {
    let (owner, elder) = (deployment("shop", "2026", "API.test."), deployment("rival", "2020", "api.test"));
    let mut claims = Claims::default();
    assert_eq!(holder(&mut claims, &[&owner], "api.test").unwrap(), "shop");
    assert_eq!(holder(&mut claims, &[&elder, &owner], "api.test").unwrap(), "shop");
    assert_eq!(claims.settle(vec![&elder, &owner], |_| false).refused, [(&elder, "api.test".into())]);
    assert_eq!(holder(&mut claims, &[&elder], "api.test").unwrap(), "rival");
}

#[test]
fn nobody_can_take_a_deployments_own_name() {
    let (owner, squatter) = (deployment("shop", "2026", ""), deployment("rival", "2020", "model.shop"));
    let mut claims = Claims::default();
    assert_eq!(claims.settle(vec![&squatter], |name| name == "shop").refused.len(), 1);
    assert_eq!(holder(&mut claims, &[&squatter, &owner], "model.shop").unwrap(), "shop");
}

#[test]
fn a_later_namespace_does_not_take_a_host_that_its_name_spells() {
    let (owner, namesake) = (deployment("shop", "2026", "model.dev"), deployment("dev", "2027", ""));
    let mut claims = Claims::default();
    assert_eq!(holder(&mut claims, &[&owner], "model.dev").unwrap(), "shop");
    assert_eq!(holder(&mut claims, &[&owner, &namesake], "model.dev").unwrap(), "shop");
    assert_eq!(holder(&mut claims, &[&owner, &namesake], "model.dev.svc").unwrap(), "dev");
}

#[test]
fn the_first_format_of_claims_opens_whole_and_a_later_one_is_refused() {
    let stored = r#"{"apiVersion":"berth.dev/v1","hosts":{"api.test":"shop"}}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Claims>(stored).unwrap()).unwrap(), stored);
    assert!(serde_json::from_str::<Claims>(&stored.replace("v1", "v2")).is_err());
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
