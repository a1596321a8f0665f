//! A kubelet that runs real containers.

use std::fs;

use super::runtime::{Runtime, patiently};
use crate::harness::*;

const NAME: &str = "gpu-node";

pub struct Node {
    kubelet: Process,
    pub runtime: Runtime,
}

impl Node {
    /// Returns the node once it is ready, and its cluster. Where no container can run, the test is ignored.
    pub fn with_gpus(gpus: u32) -> (Self, Cluster) {
        let runtime = Runtime::start().unwrap_or_else(|why| ignore(format!("cannot run a container: {why}")));
        let mut kubelet = runtime.enter(program("kubelet").get_program());
        let cluster = Cluster::for_real_nodes();

        let dir = runtime.path();
        let configuration = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{}", runtime.socket().display()),
            "volumePluginDir": dir.join("plugins"),
            "enableServer": false,
            "healthzPort": 0,
            "resolvConf": "",
            // The machine is borrowed: take it as it is, and leave its control groups and firewall alone.
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "makeIPTablesUtilChains": false,
            "failCgroupV1": false,
            "failSwapOn": false,
            "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
        });
        fs::write(dir.join("kubelet.json"), configuration.to_string()).unwrap();
        fs::copy(cluster.admin.save(), dir.join("kubeconfig")).unwrap();
        kubelet.args(["--hostname-override", NAME]);
        for (flag, name) in
            [("--config", "kubelet.json"), ("--kubeconfig", "kubeconfig"), ("--root-dir", "kubelet")]
        {
            kubelet.arg(flag).arg(dir.join(name));
        }
        let mut node = Self { kubelet: Process::start(&mut kubelet), runtime };

        let path = format!("/api/v1/nodes/{NAME}");
        eventually("the node is ready", || {
            node.kubelet.assert_running();
            cluster.api.list("/api/v1/nodes").iter().any(is_ready)
        });
        // An extended resource needs no device behind it.
        let offer = Object(json!({})).offers("nvidia.com/gpu", &gpus.to_string());
        cluster.patch(&format!("{path}/status"), offer.0);
        (node, cluster)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kubelet.report_log();
        // In this order, nsenter is still there to reap the kubelet.
        self.runtime.stop();
        patiently(|| !self.kubelet.is_running());
    }
}

pub fn is_ready(node_or_pod: &Object) -> bool {
    node_or_pod.condition("Ready")["status"] == "True" && !node_or_pod.is_terminating()
}
