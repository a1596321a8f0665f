//! The virtual API server behaves like the real one where the engine depends on it.

use berth_core::{Config, Outcome};
use berth_sim::cluster::{Cluster, Store};

use crate::build::*;

#[test]
fn a_budgets_status_follows_its_pods() {
    let mut store = Store::new(at(0));
    let allowed = |store: &Store| {
        store.get("PodDisruptionBudget", "default/db").unwrap()["status"]["disruptionsAllowed"].clone()
    };
    store.apply(budget("db", "app=db").with("spec.maxUnavailable", "50%"));
    ["x", "y", "z"].into_iter().for_each(|name| store.apply(pod(name, "").labels("app=db").on("a")));
    store.apply(pod("unrelated", "").on("a"));
    assert_eq!(allowed(&store), 2);
    store.terminate("default/x");
    assert_eq!(allowed(&store), 1);
    store.advance_to(at(30));
    assert_eq!((allowed(&store), store.list("Pod").count()), (1.into(), 3));
}

#[test]
fn writes_have_preconditions() {
    for requests in ["cpu=1", "cpu=9"] {
        let mut cluster = Cluster::new(Config::default(), at(0));
        cluster.store.apply(node("a", "cpu=4"));
        cluster.store.apply(pod("p", requests));
        while cluster.deliver() || cluster.step() {}
        let (_, write) = cluster.send().unwrap();
        assert_eq!(cluster.land(&write), Outcome::Done);
        assert_eq!(cluster.land(&write), Outcome::Conflict);
        cluster.store.apply(pod("p", requests).with("metadata.uid", "namesake"));
        assert_eq!(cluster.land(&write), Outcome::Conflict);
        cluster.store.remove("Pod", "default/p");
        assert_eq!(cluster.land(&write), Outcome::Gone);
    }
}
