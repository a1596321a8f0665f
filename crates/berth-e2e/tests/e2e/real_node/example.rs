//! `manifests/examples/scale-to-zero.yaml`, running on a real node with berth and the gateway.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use tempfile::TempDir;

use super::node::{Node, is_ready};
use crate::{
    harness::*,
    install::render::{MANIFESTS, output},
};

const MANIFEST: &str = repo_file!("manifests/examples/scale-to-zero.yaml");
const CONFIGURATION: &str =
    "{apiVersion: berth.dev/v1, kind: Configuration, gateway: {scale-to-zero-grace-period: 1s}}";

pub struct Example {
    /// The gateway's proxy.
    pub port: u16,
    _berth: [Berth; 2],
    _controllers: Process,
    _node: Node,
    pub cluster: Cluster,
}

impl Example {
    /// Applies the file with the shortest window, and waits until the fillers hold both GPUs.
    pub fn start() -> Self {
        let (node, cluster) = Node::with_gpus(2);
        let (controllers, berth) = (cluster.controllers("deployment,replicaset"), cluster.berth(&[]));
        assert!(MANIFEST.contains("window: 60s"));
        let manifest = save(&MANIFEST.replace("window: 60s", "window: 6s"));
        kubectl(&cluster, &["apply", "-k", "priority-classes"]);
        kubectl(&cluster, &["apply", "-f", manifest.path().to_str().unwrap()]);

        let port = free_port();
        let gateway = Berth::spawn_gateway(&cluster.admin, CONFIGURATION, port).ready();
        let this = Self { port, _berth: [berth, gateway], _controllers: controllers, _node: node, cluster };
        this.has_ready("filler", 2);
        this
    }

    pub fn pods(&self, app: &str) -> Vec<Object> {
        self.cluster.api.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"))
    }

    /// Waits until the Deployment has just so many pods, all of them ready, and returns them.
    #[track_caller]
    pub fn has_ready(&self, app: &str, count: usize) -> Vec<Object> {
        wait_for(&format!("{app} has {count} pods, all ready"), || {
            Some(self.pods(app)).filter(|pods| pods.len() == count && pods.iter().all(is_ready))
        })
    }

    /// Waits until the gateway has taken the model server's pod away.
    #[track_caller]
    pub fn returns_to_zero(&self) {
        self.pods("model-server").iter().for_each(|pod| self.cluster.expect_deletion(pod));
        self.has_ready("model-server", 0);
        let deployment = self.cluster.api.get("/apis/apps/v1/namespaces/default/deployments/model-server");
        assert_eq!(deployment["spec"]["replicas"], 0);
    }

    pub fn remove_fillers(&self) {
        self.pods("filler").iter().for_each(|pod| self.cluster.expect_deletion(pod));
        kubectl(&self.cluster, &["scale", "deployment/filler", "--replicas=0"]);
        self.has_ready("filler", 0);
    }
}

pub fn kubectl(cluster: &Cluster, arguments: &[&str]) -> String {
    let (kubeconfig, cache) = (cluster.admin.save(), TempDir::new().unwrap());
    let mut kubectl = program("kubectl");
    kubectl.arg("--kubeconfig").arg(kubeconfig.path()).arg("--cache-dir").arg(cache.path());
    output(kubectl.current_dir(MANIFESTS).args(arguments)).unwrap()
}

/// Asks the model server through the gateway at this port, and returns the name of the pod that answers.
pub fn ask(port: u16) -> String {
    ask_at("127.0.0.1", port)
}

pub fn ask_at(address: &str, port: u16) -> String {
    let mut connection = TcpStream::connect((address, port)).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection
        .write_all(b"GET / HTTP/1.1\r\nHost: model-server.default\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200 "), "{reply}");
    reply.split_once("\r\n\r\nHello from ").expect(&reply).1.trim().to_owned()
}
