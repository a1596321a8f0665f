//! The example Job, and the example hooks against programs that only note their arguments.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use super::cloud::{FOLDER, lines};
use crate::{
    harness::*,
    install::render::{MANIFESTS, kustomize, output},
};

tests![
    the_job_is_valid_and_restricted,
    the_oci_hook_skips_the_second_drain,
    the_gcloud_hook_keeps_to_its_zone,
    the_aws_hook_keeps_to_its_group,
    a_hook_without_its_settings_calls_nothing,
];

fn the_job_is_valid_and_restricted() {
    let cluster = Cluster::with([]);
    let job = Object(serde_saphyr::from_str(repo_file!("manifests/cycle/job.yaml")).unwrap());
    let spec = &job["spec"]["template"]["spec"];
    let pod = pod("cycle", 1).within(CYCLE_NAMESPACE).with("spec", spec.clone());
    let access = kustomize(&Path::new(MANIFESTS).join("cycle"));
    assert_eq!(spec["serviceAccountName"], access["ServiceAccount/berth-cycle"].name());

    cluster.api.send("POST", "/api/v1/namespaces", &access["Namespace/berth-cycle"]);
    for object in access.values().filter(|object| object["kind"] != "Namespace").chain([&job, &pod]) {
        let path = format!("{}?dryRun=All&fieldValidation=Strict", object.collection());
        let (status, reply) = cluster.api.send("POST", &path, object);
        assert_eq!(status, 201, "{reply}");
    }
    let container = &spec["containers"][0];
    assert_eq!(container["image"], concat!("berth:", env!("CARGO_PKG_VERSION")));
    let args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
    output(Command::new(berth_binary()).args(args).arg("--help")).unwrap();
}

/// Whether the hook succeeded, and its calls. Nothing but the stand-in is on its `PATH`.
fn run(cloud: &str, settings: &[(&str, &str)], arguments: &str) -> (bool, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    symlink(format!("{FOLDER}/cloud-cli"), folder.path().join(cloud)).unwrap();
    let mut hook = Command::new(format!("{MANIFESTS}/cycle/hooks/{cloud}"));
    hook.args(arguments.split(' ')).env_clear().env("PATH", folder.path()).envs(settings.iter().copied());
    (output(&mut hook).is_ok(), lines(&folder.path().join("calls")))
}

/// The last call for each of resize, remove and reimage.
fn calls(cloud: &str, settings: &[(&str, &str)]) -> [String; 3] {
    ["resize 4", "remove a", "reimage a"].map(|arguments| {
        let (succeeded, mut calls) = run(cloud, settings, arguments);
        assert!(succeeded, "{cloud} {arguments}");
        calls.pop().unwrap()
    })
}

fn the_oci_hook_skips_the_second_drain() {
    for id in ["ocid1.i", "oci://ocid1.i"] {
        assert_eq!(
            calls("oci", &[("NODE_POOL_ID", "P"), ("CLUSTER_ID", "C"), ("BERTH_PROVIDER_ID", id)]),
            [
                "oci ce node-pool update --node-pool-id P --size 4 --force",
                "oci ce node-pool delete-node --node-pool-id P --node-id ocid1.i --is-decrement-size true \
                 --override-eviction-grace-duration PT0M --force",
                "oci ce cluster replace-boot-volume-cluster-node --cluster-id C --node-id ocid1.i",
            ]
        );
    }
}

fn the_gcloud_hook_keeps_to_its_zone() {
    let settings = |id| [("INSTANCE_GROUP", "G"), ("PROJECT", "P"), ("ZONE", "Z"), ("BERTH_PROVIDER_ID", id)];
    assert_eq!(
        calls("gcloud", &settings("gce://P/Z/vm")),
        ["resize G --size 4", "delete-instances G --instances vm", "recreate-instances G --instances vm"]
            .map(|call| format!(
                "gcloud compute instance-groups managed {call} --project P --zone Z --quiet"
            ))
    );
    assert_eq!(run("gcloud", &settings("gce://P/other/vm"), "remove a"), (false, vec![]));
}

fn the_aws_hook_keeps_to_its_group() {
    let settings =
        |group| [("AUTO_SCALING_GROUP", group), ("IMAGE_ID", "ami-1"), ("BERTH_PROVIDER_ID", "aws:///z/i-1")];
    assert_eq!(
        calls("aws", &settings("workers")),
        [
            "aws autoscaling set-desired-capacity --auto-scaling-group-name workers --desired-capacity 4",
            "aws autoscaling terminate-instance-in-auto-scaling-group --instance-id i-1 \
             --should-decrement-desired-capacity",
            "aws ec2 create-replace-root-volume-task --instance-id i-1 --image-id ami-1 --delete-replaced-root-volume",
        ]
    );
    let at_minimum = [&settings("workers")[..], &[("CAN_SHRINK", "False")]].concat();
    assert!(calls("aws", &at_minimum)[1].ends_with(" --no-should-decrement-desired-capacity"));

    let (succeeded, calls) = run("aws", &settings("other"), "remove a");
    assert!(!succeeded && calls.iter().all(|call| call.contains(" describe-")), "{calls:?}");
}

fn a_hook_without_its_settings_calls_nothing() {
    for cloud in ["oci", "gcloud", "aws"] {
        for arguments in ["resize 4", "remove a", "reimage a", "reboot a"] {
            assert_eq!(
                run(cloud, &[("BERTH_PROVIDER_ID", "vm")], arguments),
                (false, vec![]),
                "{cloud} {arguments}"
            );
        }
    }
}
