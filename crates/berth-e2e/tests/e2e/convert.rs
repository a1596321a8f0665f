//! What `berth convert` prints is accepted by a real API server, and by berth.

use std::process::Command;

use serde_json::Value;

use crate::{harness::*, install::render::output};

tests![a_converted_service_is_stored_and_served_by_the_converted_settings];

fn berth(arguments: &[&str]) -> String {
    output(Command::new(berth_binary()).args(arguments)).unwrap()
}

fn a_converted_service_is_stored_and_served_by_the_converted_settings() {
    let cluster = Cluster::with([]);
    let objects = berth(&["convert", repo_path!("manifests/examples/knative-service.yaml")]);
    for object in serde_saphyr::from_multiple(&objects).unwrap().into_iter().map(Object) {
        let strictly = format!("{}?dryRun=All&fieldValidation=Strict", object.collection());
        let (status, reply) = cluster.api.send("POST", &strictly, &object);
        assert_eq!(status, 201, "{reply}");
        cluster.create(object);
    }

    let settings = save(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: config-autoscaler}, data: {stable-window: 2m}}\n---\n\
         {apiVersion: kubescheduler.config.k8s.io/v1alpha1, kind: KubeSchedulerConfiguration, disablePreemption: true}",
    );
    let (config, kubeconfig) =
        (save(&berth(&["convert", settings.path().to_str().unwrap()])), cluster.admin.save());
    let [config, kubeconfig] = [&config, &kubeconfig].map(|file| file.path().to_str().unwrap());
    let report = berth(&[
        "scale",
        "model",
        "-n",
        "default",
        "-o",
        "json",
        "--config",
        config,
        "--kubeconfig",
        kubeconfig,
    ]);
    let report: Value = serde_json::from_str(&report).unwrap();
    let values = ["max-scale", "container-concurrency", "window"]
        .map(|name| report["settings"][name]["value"].clone());
    assert_eq!(values, [json!(4), json!(8), json!("2m")]);
    drop(cluster.berth(&["--config", config]));
}
