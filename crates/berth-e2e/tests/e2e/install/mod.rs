//! The manifests and the Helm chart agree with each other, with the API server and with the binary.

pub mod render;

use std::{env, fs, path::Path, process::Command};

use self::render::{MANIFESTS, Rendered, chart, comparable, config_map, kustomize, output, plain, pod_spec};
use crate::harness::*;

tests![
    the_plain_manifests_are_what_the_chart_renders,
    the_chart_equals_the_plain_manifests,
    the_server_accepts_the_manifests_and_their_pods_are_restricted,
    the_binary_takes_the_shipped_flags_and_configuration,
    the_overlay_in_the_manual_renames_every_image,
    a_second_release_shares_no_object_profile_or_lease,
    profiles_name_the_lease_and_the_webhooks_pods_and_roll_both_deployments,
    the_gateways_values_reach_its_objects_and_no_others,
    the_chart_refuses_bad_values,
];

const DEPLOYMENTS: [&str; 3] = ["berth", "berth-webhook", "berth-gateway"];

fn release(values: &str) -> Rendered {
    chart("berth", "berth-system", values).unwrap()
}

fn the_plain_manifests_are_what_the_chart_renders() {
    let (rendered, helm) = (tempfile::tempdir().unwrap(), program("helm"));
    let helm_folder = Path::new(helm.get_program()).parent().unwrap();
    let path = format!("{}:{}", helm_folder.display(), env::var("PATH").unwrap());
    output(Command::new(repo_path!("scripts/render-manifests")).arg(rendered.path()).env("PATH", path))
        .unwrap();

    let files = output(Command::new("find").args([".", "-type", "f"]).current_dir(&rendered)).unwrap();
    assert!(files.contains("./scheduler.yaml"), "{files}");
    for file in files.lines() {
        let read = |root: &Path| fs::read_to_string(root.join(file)).unwrap();
        assert_eq!(read(MANIFESTS.as_ref()), read(rendered.path()), "{file}: run scripts/render-manifests");
    }
}

/// This covers what is not rendered: the kustomizations, their patches and the configuration files.
fn the_chart_equals_the_plain_manifests() {
    let variants: [(&[&str], &str); 6] = [
        (&[], ""),
        (&["webhook/base"], "webhook: {enabled: true}"),
        (&["webhook/cert-manager"], "webhook: {enabled: true, certManager: true}"),
        (&["gateway"], "gateway: {enabled: true}"),
        (&["priority-classes"], "priorityClasses: {enabled: true}"),
        (&["monitoring"], "serviceMonitor: {enabled: true}"),
    ];
    for (parts, values) in variants {
        let (mut plain, chart) =
            (comparable(&plain(parts)), comparable(&release(&format!("deriveGangs: false\n{values}"))));
        // The plain manifests have this in their configuration, and the chart as a flag.
        for (_, object) in plain.iter_mut().filter(|(key, _)| key.starts_with("ConfigMap/berth-config")) {
            let config = object.0["data"]["config.yaml"].as_object_mut().unwrap();
            assert_eq!(config.remove("deriveGangs"), Some(json!(true)));
        }
        // Helm keeps its record of a release in the namespace, which therefore comes first.
        plain.remove("Namespace/berth-system").unwrap();

        assert_eq!(Vec::from_iter(plain.keys()), Vec::from_iter(chart.keys()), "with {parts:?}");
        for (key, object) in &plain {
            assert_eq!(object.to_string(), chart[key].to_string(), "{key} with {parts:?}");
        }
    }
}

fn the_server_accepts_the_manifests_and_their_pods_are_restricted() {
    let cluster = Cluster::with([]);
    let (kubeconfig, cache) = (cluster.admin.save(), tempfile::tempdir().unwrap());
    let apply = |flags: &[&str]| {
        let mut kubectl = program("kubectl");
        kubectl.current_dir(MANIFESTS).args(["apply", "--validate=strict"]).args(flags);
        output(kubectl.arg("--kubeconfig").arg(kubeconfig.path()).arg("--cache-dir").arg(cache.path()))
            .unwrap()
    };
    apply(&["-f", "namespace.yaml"]);
    for part in [".", "webhook/base", "gateway", "priority-classes"] {
        apply(&["--dry-run=server", "-k", part]);
    }

    let admit = |pod: Object| {
        let pod = pod.within("berth-system");
        cluster.api.send("POST", &format!("{}?dryRun=All&fieldValidation=Strict", pod.collection()), &pod)
    };
    eventually("an ordinary pod is refused", || admit(pod("web", 1)).1.contains("violates PodSecurity"));
    for rendered in [plain(&["webhook/base", "gateway"]), plain(&["webhook/cert-manager", "gateway"])] {
        for name in DEPLOYMENTS {
            let (status, reply) = admit(pod(name, 1).with("spec", pod_spec(&rendered, name).clone()));
            assert_eq!(status, 201, "{reply}");
        }
    }
}

fn the_binary_takes_the_shipped_flags_and_configuration() {
    let values = "{poolSelector: a=b, webhook: {enabled: true, certManager: true}, gateway: {enabled: true}}";
    let shipped = plain(&["webhook/base", "gateway"]);
    for rendered in [&shipped, &release(values)] {
        for name in DEPLOYMENTS {
            let container = &pod_spec(rendered, name)["containers"][0];
            assert_eq!(container["image"], concat!("berth:", env!("CARGO_PKG_VERSION")));
            let args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
            // An unknown flag is refused before --help is reached.
            output(Command::new(berth_binary()).args(args).arg("--help")).unwrap();
        }
    }

    let cluster = Cluster::with([
        node("a", 8).offers("ephemeral-storage", "9Gi"),
        pod("web", 1),
        pod("auto", 1).scheduler("berth-autopilot"),
    ]);
    let config = config_map(&shipped, "berth").text("/data/config.yaml").unwrap();
    let _berth = Berth::spawn_configured(&cluster.scheduler, config).ready();
    assert_eq!([cluster.bound("web"), cluster.bound("auto")], ["a", "a"]);
}

fn the_overlay_in_the_manual_renames_every_image() {
    let root = tempfile::tempdir().unwrap();
    let overlay = root.path().join("deploy");
    fs::create_dir(&overlay).unwrap();
    std::os::unix::fs::symlink(MANIFESTS, root.path().join("manifests")).unwrap();
    let example = crate::docs::yaml_example(repo_file!("docs/how-to/install.md"));
    fs::write(overlay.join("kustomization.yaml"), example).unwrap();

    let (rendered, alone) = (kustomize(&overlay), plain(&["webhook/base", "gateway"]));
    for name in DEPLOYMENTS {
        let image = concat!("my-team/berth:", env!("CARGO_PKG_VERSION"));
        assert_eq!(pod_spec(&rendered, name)["containers"][0]["image"], image);
        assert_eq!(config_map(&rendered, name).name(), config_map(&alone, name).name());
    }
}

fn a_second_release_shares_no_object_profile_or_lease() {
    let parts = "webhook: {enabled: true}\ngateway: {enabled: true}\nserviceMonitor: {enabled: true}\n";
    let values = format!("{parts}schedulerName: gpu\npoolSelector: 'pool in (a100, l4),!spot'");
    let (first, second) = (release(parts), chart("pool", "pools", &values).unwrap());

    // Helm installs a CRD only if it is absent, and no release owns it.
    let shared: Vec<_> = second.keys().filter(|key| first.contains_key(*key)).collect();
    assert_eq!(shared, ["CustomResourceDefinition/queues.berth.dev"]);
    assert_eq!(
        second.values().find(|object| object.to_string().contains("berth-system")).map(Object::name),
        None
    );
    assert_eq!(second["Role/pool"]["rules"][1]["resourceNames"], json!(["gpu"]));
    assert_eq!(
        comparable(&second)["ConfigMap/pool-config"]["data"]["config.yaml"]["profiles"],
        json!([{"schedulerName": "gpu"}, {"schedulerName": "gpu-autopilot", "requestRules": {}}])
    );
    assert_eq!(
        pod_spec(&second, "pool")["containers"][0]["args"].as_array().unwrap()[3..],
        ["--derive-gangs", "--node-selector=pool in (a100, l4),!spot"]
    );
}

fn profiles_name_the_lease_and_the_webhooks_pods_and_roll_both_deployments() {
    let profiles = json!([
        {"schedulerName": "no", "fillersBelow": 10_000_000, "requestRules": null},
        {"schedulerName": "a", "requestRules": {"rules": "rules.yaml"}},
        {"schedulerName": "b", "requestRules": {}},
    ]);
    let with_rules = |rules: &str| {
        let config = json!({"profiles": profiles});
        release(
            &json!({"config": config, "files": {"rules.yaml": rules}, "webhook": {"enabled": true}})
                .to_string(),
        )
    };
    let (before, after) = (with_rules("a: 1"), with_rules("a: 2"));

    let files = &comparable(&after)["ConfigMap/berth-config"]["data"];
    assert_eq!((&files["config.yaml"]["profiles"], &files["rules.yaml"]), (&profiles, &json!({"a": 2})));
    assert_eq!(after["Role/berth"]["rules"][1]["resourceNames"], json!(["no"]));
    let condition =
        after["MutatingWebhookConfiguration/berth"].text("/webhooks/0/matchConditions/0/expression");
    assert!(condition.unwrap().ends_with(" in ['a', 'b']"), "{condition:?}");
    for name in ["berth", "berth-webhook"] {
        assert_ne!(pod_spec(&before, name), pod_spec(&after, name));
    }
}

fn the_gateways_values_reach_its_objects_and_no_others() {
    let config = json!({"stable-window": "2m", "queue-length": 1_000_000, "enable-scale-to-zero": false});
    let service = json!({"type": "LoadBalancer", "port": 8000, "annotations": {"a": "b"}});
    let values =
        json!({"enabled": true, "replicas": 3, "drainSeconds": 900, "service": service, "config": config});
    let rendered = release(&json!({"gateway": values}).to_string());

    let (spec, pod) = (&rendered["Deployment/berth-gateway"]["spec"], pod_spec(&rendered, "berth-gateway"));
    assert_eq!([&spec["replicas"], &spec["strategy"]["rollingUpdate"]["maxUnavailable"]], [3, 0]);
    assert_eq!(pod["containers"][0]["args"][5], "--drain-timeout=900s");
    assert_eq!(pod["terminationGracePeriodSeconds"], 930);
    let proxy = &rendered["Service/berth-gateway"];
    assert_eq!(proxy["spec"]["type"], "LoadBalancer");
    assert_eq!(proxy["spec"]["ports"], json!([{"name": "http", "port": 8000, "targetPort": "http"}]));
    assert_eq!(proxy["metadata"]["annotations"], service["annotations"]);
    assert_eq!(
        comparable(&rendered)["ConfigMap/berth-gateway-config"]["data"]["config.yaml"]["gateway"],
        config
    );
    assert_eq!(pod_spec(&rendered, "berth"), pod_spec(&release(""), "berth"));
}

fn the_chart_refuses_bad_values() {
    for (values, complaint) in [
        ("replica: 3", "replica"),
        ("webhook: {enable: true}", "enable"),
        ("gateway: {replicas: 0}", "replicas"),
        ("gateway: {service: {type: Ingress}}", "type"),
        ("schedulerName: GPU pool", "schedulerName"),
        ("config: {profiles: [{placement: pack}]}", "schedulerName"),
        ("files: {config.yaml: text}", "files"),
        ("{schedulerName: a, config: {profiles: [{schedulerName: b}]}}", "not both"),
        ("{webhook: {enabled: true}, config: {profiles: [{schedulerName: b}]}}", "requestRules"),
    ] {
        let message = chart("berth", "berth-system", values).expect_err(values);
        assert!(message.contains(complaint), "{values}: {message}");
    }
}
