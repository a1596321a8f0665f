//! Flags, the configuration file, and the mistakes that stop berth from starting.

use crate::harness::*;

tests![
    a_flag_sets_the_scheduler_name,
    each_profile_has_its_own_settings,
    an_unknown_key_is_named,
    a_missing_kubeconfig_is_named,
    a_denied_permission_is_named,
    the_shipped_cluster_role_forbids_no_write,
];

const PROFILES: &str = "
apiVersion: berth.dev/v1
kind: Configuration
profiles:
  - schedulerName: patient
    preemption: {enabled: false}
  - schedulerName: pushy
";

fn a_flag_sets_the_scheduler_name() {
    let cluster = Cluster::with([node("a", 2), pod("unclaimed", 1), pod("claimed", 1).scheduler("gpu")]);
    let _berth = cluster.berth(&["--scheduler-name", "gpu"]);

    cluster.bound("claimed");
    consistently("unclaimed is pending", || cluster.pod("unclaimed").node_name().is_none());
}

fn each_profile_has_its_own_settings() {
    let cluster = Cluster::with([node("a", 1), pod("batch", 1).on("a")]);
    let _berth = Berth::spawn_configured(&cluster.scheduler, PROFILES).ready();

    cluster.create(pod("patient", 1).scheduler("patient").priority(10));
    cluster.unschedulable("patient");
    consistently("nobody is evicted", || cluster.victims().is_empty());

    let pushy = cluster.create(pod("pushy", 1).scheduler("pushy").priority(20));
    assert_eq!(cluster.event(&pushy, "Scheduled")["reportingController"], "pushy");
    assert_eq!(cluster.victims(), ["batch"]);
}

fn an_unknown_key_is_named() {
    let misspelt = PROFILES.replace("enabled", "enabeld");
    let message = Berth::spawn_configured(&Kubeconfig::plain_http(free_port()), &misspelt).refusal();
    assert!(message.contains("enabeld"));
}

fn a_missing_kubeconfig_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("absent.yaml");
    let message = Berth::spawn_with_kubeconfig_at(&path, &[]).refusal();
    assert!(message.contains(path.to_str().unwrap()));
}

fn a_denied_permission_is_named() {
    let cluster = Cluster::with([]);
    let message = Berth::spawn(&cluster.nobody, &[]).refusal();
    assert!(message.contains("list") && ["pods", "nodes"].iter().any(|resource| message.contains(resource)));
    assert!(!message.contains(cluster.nobody.token.as_ref().unwrap()));
}

fn the_shipped_cluster_role_forbids_no_write() {
    let cluster = Cluster::with([node("a", 1), pod("batch", 1).on("a"), storage_class("disk")]);
    cluster.create(volume("existing", "disk", 1));
    cluster.create(claim("small", "disk", 1));
    let large = cluster.create(claim("large", "disk", 9));
    let _controllers = cluster.controllers("persistentvolume-binder");
    let berth = cluster.berth(&[]);

    let urgent = cluster.create(pod("urgent", 1).priority(10).mounts("small").mounts("large"));
    cluster.provision(&large, &cluster.selected_node(&large));

    cluster.event(&urgent, "Scheduled");
    assert_eq!(cluster.victims(), ["batch"]);
    assert!(!berth.process.log().contains("forbidden"));
}
