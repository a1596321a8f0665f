//! `manifests/gateway`, running on a real node through a rollout and an uninstall.
//!
//! The API server listens on loopback and issues no tokens to pods here. So each pod gets a kubeconfig of the
//! shipped service account, and a relay on its own loopback.

use std::{
    collections::HashSet,
    fs::{self, File},
    net::TcpListener,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::{io::copy_bidirectional, net::TcpStream, task::JoinSet};

use super::{
    example::{ask_at, kubectl},
    node::{Node, is_ready},
};
use crate::{
    harness::*,
    install::render::{MANIFESTS, kustomize, output},
};

tests![the_shipped_gateway_drops_no_request_in_a_rollout_and_leaves_nothing_at_zero];

const GATEWAYS: &str = "/api/v1/namespaces/berth-system/pods";
const MODEL: &str = "/apis/apps/v1/namespaces/default/deployments/model-server";

fn the_shipped_gateway_drops_no_request_in_a_rollout_and_leaves_nothing_at_zero() {
    let (node, cluster) = Node::with_gpus(3);
    let image = concat!("berth:", env!("CARGO_PKG_VERSION"));
    node.runtime.add_image(image, json!({"Entrypoint": ["berth"]}), add_berth).unwrap();
    let mut relays = JoinSet::new();
    relays.spawn_on(relay(node.runtime.pod_networks(), cluster.admin.server.clone()), RUNTIME.handle());
    let _controllers = cluster.controllers("deployment,replicaset");
    let _schedulers = (cluster.berth(&[]), cluster.kube_scheduler());
    install(&cluster);
    kubectl(&cluster, &["apply", "-k", "priority-classes"]);
    kubectl(&cluster, &["apply", "-f", "examples/scale-to-zero.yaml"]);
    let serving = || cluster.api.list(GATEWAYS).into_iter().filter(is_ready).collect::<Vec<_>>();
    cluster.patch(MODEL, json!({"spec": {"replicas": 1}}));
    eventually("the model server is ready", || cluster.api.get(MODEL)["status"]["readyReplicas"] == 1);
    eventually("both gateways are ready", || serving().len() == 2);
    let old: Vec<_> = serving().iter().map(|pod| pod.uid().to_owned()).collect();
    let ask_each = || {
        let pods = serving();
        node.runtime.connect_pods();
        assert!(pods.len() >= 2, "{} gateways are ready", pods.len());
        pods.iter().for_each(|pod| _ = ask_at(pod.text("/status/podIP").unwrap(), 8080));
    };
    ask_each();

    kubectl(&cluster, &["rollout", "restart", "-n", "berth-system", "deployment/berth-gateway"]);
    eventually("the old gateways have ended", || {
        ask_each();
        cluster.api.list(GATEWAYS).iter().all(|pod| !old.iter().any(|uid| uid == pod.uid()))
    });
    ask_each();

    cluster.patch(MODEL, json!({"spec": {"replicas": 0}}));
    kubectl(&cluster, &["delete", "-n", "berth-system", "deployment/berth-gateway"]);
    eventually("the model server is back", || cluster.api.get(MODEL)["spec"]["replicas"] == 1);

    // The auditor takes a pod that its ReplicaSet deletes for a scheduler's victim.
    let faults = cluster.take_faults();
    assert!(
        faults.iter().all(|fault| fault.contains("was deleted without a DisruptionTarget")),
        "{faults:#?}"
    );
}

fn install(cluster: &Cluster) {
    let mut objects = kustomize(&Path::new(MANIFESTS).join("gateway"));
    let mut deployment = objects.remove("Deployment/berth-gateway").unwrap();
    let class = kustomize(Path::new(MANIFESTS)).remove("PriorityClass/berth-system");
    objects.into_values().chain(class).for_each(|object| _ = cluster.create(object));

    let path = "/api/v1/namespaces/berth-system/serviceaccounts/berth-gateway/token";
    let token = cluster.api.call("POST", path, &json!({"spec": {}})).text("/status/token").map(str::to_owned);
    let certificate = fs::read_to_string(cluster.admin.certificate_file.as_ref().unwrap()).unwrap();
    let certificate_file = Some("/credentials/ca.crt".into());
    let kubeconfig = Kubeconfig { token, certificate_file, ..cluster.scheduler.clone() }.save();
    let files = json!({"ca.crt": certificate, "kubeconfig": fs::read_to_string(kubeconfig).unwrap()});
    cluster.create(Object::new("v1", "ConfigMap", "credentials").within("berth-system").with("data", files));

    let additions = json!([
        {"op": "add", "path": "/volumes/-", "value": {"name": "credentials", "configMap": {"name": "credentials"}}},
        {"op": "add", "path": "/containers/0/volumeMounts/-", "value": {"name": "credentials", "mountPath": "/credentials"}},
        {"op": "add", "path": "/containers/0/args/-", "value": "--kubeconfig=/credentials/kubeconfig"},
    ]);
    let additions: json_patch::Patch = serde_json::from_value(additions).unwrap();
    json_patch::patch(&mut deployment.0["spec"]["template"]["spec"], &additions).unwrap();
    cluster.create(deployment);
}

/// The binary under test, with the libraries that it is linked to.
fn add_berth(root: &Path) {
    fs::copy(berth_binary(), root.join("bin/berth")).unwrap();
    let libraries = output(Command::new("ldd").arg(berth_binary())).unwrap_or_default();
    for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        fs::create_dir_all(root.join(library).parent().unwrap()).unwrap();
        fs::copy(Path::new("/").join(library), root.join(library)).unwrap();
    }
}

/// Makes the API server's address answer in each pod, from as soon as the pod has a network.
async fn relay(networks: PathBuf, server: String) {
    let address = server.trim_start_matches("https://").to_owned();
    let (mut known, mut listeners) = (HashSet::new(), JoinSet::new());
    loop {
        for network in fs::read_dir(&networks).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !known.contains(&network)
                && let Some(listener) = listen_in(&network, &address)
            {
                known.insert(network);
                listeners.spawn(forward(listener, address.clone()));
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A socket stays in the network namespace that its thread was in when it was made.
fn listen_in(network: &Path, address: &str) -> Option<TcpListener> {
    let listen = || {
        move_into_link_name_space(File::open(network).ok()?.as_fd(), Some(LinkNameSpaceType::Network))
            .ok()?;
        TcpListener::bind(address).ok()
    };
    thread::scope(|scope| scope.spawn(listen).join().unwrap())
}

async fn forward(listener: TcpListener, address: String) {
    listener.set_nonblocking(true).unwrap();
    let (listener, mut connections) = (tokio::net::TcpListener::from_std(listener).unwrap(), JoinSet::new());
    while let Ok((mut near, _)) = listener.accept().await {
        let Ok(mut far) = TcpStream::connect(&address).await else { continue };
        connections.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    }
}
