//! The real kube-scheduler, made to judge pods without ever placing one.
//!
//! An extender runs after all filters, and sees only the nodes that passed. Ours refuses each of those
//! by name. So the pod's condition lists every node that fits, and no probe can affect another.

use axum::{Router, routing::post};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, task::JoinHandle};

use super::Judgement;
use crate::harness::*;

const FITS: &str = "1 fits ";

pub struct Oracle {
    api: Api,
    configuration: NamedTempFile,
    _kubeconfig: NamedTempFile,
    extender: JoinHandle<()>,
    pub feature_gates: &'static str,
}

impl Oracle {
    pub fn new(kubeconfig: &Kubeconfig) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/filter", post(refuse_all));
        let file = kubeconfig.save();
        let configuration = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": file.path(), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"schedulerName": "berth", "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "60s"}],
        });
        Self {
            api: Api::new(kubeconfig),
            configuration: save(&configuration.to_string()),
            _kubeconfig: file,
            feature_gates: "",
            extender: RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() }),
        }
    }

    /// Starts kube-scheduler afresh, so that it has seen the whole cluster before it judges.
    pub fn judge(&self, probes: &[Object]) -> Vec<Judgement> {
        let mut command = program("kube-scheduler");
        let mut process = Process::start(
            command
                .args(["--secure-port=0", "--feature-gates", self.feature_gates, "--config"])
                .arg(self.configuration.path()),
        );
        let judge = |probe: &Object| {
            let message = wait_for(&format!("kube-scheduler judges {}", probe.name()), || {
                process.assert_running();
                self.api.get(&probe.path()).condition("PodScheduled")["message"].as_str().map(str::to_owned)
            });
            let fitting = reasons(&message).filter_map(|reason| reason.strip_prefix(FITS));
            Judgement { fitting_nodes: fitting.map(str::to_owned).collect(), message }
        };
        probes.iter().map(judge).collect()
    }

    pub fn judge_again(&self, probes: &[Object]) -> Vec<Judgement> {
        if probes.is_empty() {
            return Vec::new();
        }
        for probe in probes {
            self.api.call("PATCH", &(probe.path() + "/status"), &json!({"status": {"conditions": null}}));
        }
        self.judge(probes)
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.extender.abort();
    }
}

/// The entries of `0/N nodes are available: ...`, each with its count.
pub fn reasons(message: &str) -> impl Iterator<Item = &str> {
    let list = message.split_once("nodes are available: ").map_or(message, |(_, list)| list);
    list.trim_end_matches('.').split(", ")
}

async fn refuse_all(request: String) -> String {
    let request = Object(serde_json::from_str(&request).unwrap());
    let nodes = request.items("/NodeNames").filter_map(Value::as_str);
    let refusals: Value = nodes.map(|node| (node, format!("fits {node}"))).collect();
    json!({"NodeNames": [], "FailedAndUnresolvableNodes": refusals}).to_string()
}
