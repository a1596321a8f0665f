//! A cluster whose Deployments run, and gateways in front of it.

use serde_json::Value;

use super::{
    backend::Ledger,
    client::{Client, Reply},
    pods::Pods,
};
use crate::harness::*;

pub const MIN_SCALE: &str = "autoscaling.knative.dev/min-scale";
pub const MAX_SCALE: &str = "autoscaling.knative.dev/max-scale";
pub const HARD_LIMIT: &str = "berth.dev/container-concurrency";

/// The host of the Deployment `web`.
pub const WEB: &str = "web.default";

pub fn shortest_windows() -> Value {
    json!({"stable-window": "6s", "scale-to-zero-grace-period": "1s"})
}

/// The fields are dropped in this order, so that nothing makes pods while the cluster is emptied.
pub struct Site {
    _controllers: Process,
    _scheduler: Berth,
    pub pods: Pods,
    account: Kubeconfig,
    pub cluster: Cluster,
}

impl Site {
    pub fn new() -> Self {
        let cluster = Cluster::with([node("a", 64)]);
        Self {
            _controllers: cluster.controllers("deployment,replicaset"),
            _scheduler: Berth::spawn(&cluster.scheduler, &[]),
            pods: Pods::start(&cluster.api),
            account: log_in(&cluster),
            cluster,
        }
    }

    pub fn backends(&self) -> &Ledger {
        &self.pods.ledger
    }

    /// A Deployment of backends, with these annotations.
    pub fn deployment(&self, name: &str, replicas: u32, annotations: Value) -> Object {
        let mut template = pod(name, 1).grace(LONG);
        template.0["spec"]["containers"][0]["ports"] = json!([{"containerPort": self.pods.port}]);
        deployment(name, replicas, template).meta("annotations", annotations)
    }

    /// Creates a Deployment that is served and never scaled, with these further annotations.
    pub fn fixed(&self, name: &str, replicas: u32, mut annotations: Value) -> Object {
        for bound in [MIN_SCALE, MAX_SCALE] {
            annotations[bound] = json!(replicas.to_string());
        }
        self.cluster.create(self.deployment(name, replicas, annotations))
    }

    pub fn annotate(&self, deployment: &Object, annotations: Value) {
        self.cluster.patch(&deployment.path(), json!({"metadata": {"annotations": annotations}}));
    }

    pub fn replicas(&self, deployment: &Object) -> u64 {
        self.cluster.api.get(&deployment.path())["spec"]["replicas"].as_u64().unwrap()
    }

    /// Waits until exactly this many pods of a Deployment have an address and are not terminating.
    #[track_caller]
    pub fn running(&self, name: &str, count: usize) -> Vec<Object> {
        wait_for(&format!("{name} has {count} pods"), || {
            let mut pods = self.cluster.api.list(&format!("/api/v1/pods?labelSelector=app%3D{name}"));
            pods.retain(|pod| pod.text("/status/podIP").is_some() && !pod.is_terminating());
            // The items of a list do not name their kind.
            let typed = |pod: Object| pod.with("apiVersion", json!("v1")).with("kind", json!("Pod"));
            (pods.len() == count).then(|| pods.into_iter().map(typed).collect())
        })
    }

    /// Starts a gateway with these settings in its file, and waits until it leads.
    #[track_caller]
    pub fn gateway(&self, settings: Value) -> Gateway {
        let gateway = self.follower(settings);
        gateway.berth.reports("berth_gateway_leader", &[], 1.0);
        gateway
    }

    /// Starts a gateway that reaches the API server through a proxy, and waits until it is ready.
    pub fn gateway_behind_a_proxy(&self) -> (Proxy, Gateway) {
        let (proxy, port) = (Proxy::to(&self.account), free_port());
        let file = json!({"apiVersion": "berth.dev/v1", "kind": "Configuration"});
        let berth = Berth::spawn_gateway(&proxy.kubeconfig, &file.to_string(), port).ready();
        (proxy, Gateway { berth, port })
    }

    /// Runs `berth gateway --uninstall`.
    pub fn uninstall(&self) {
        let (kubeconfig, mut command) = (self.account.save(), std::process::Command::new(berth_binary()));
        command.args(["gateway", "--uninstall", "--kubeconfig"]).arg(kubeconfig.path());
        assert_eq!(Process::start(&mut command).wait().code(), Some(0));
    }

    /// Starts a gateway, and waits until it is ready.
    pub fn follower(&self, settings: Value) -> Gateway {
        let port = free_port();
        let file = json!({"apiVersion": "berth.dev/v1", "kind": "Configuration", "gateway": settings});
        Gateway { berth: Berth::spawn_gateway(&self.account, &file.to_string(), port).ready(), port }
    }
}

impl Drop for Site {
    /// The auditor takes a pod that its ReplicaSet deletes for a scheduler's victim.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut faults = self.cluster.take_faults();
            faults.retain(|fault| !fault.contains("was deleted without a DisruptionTarget"));
            assert!(faults.is_empty(), "the auditor saw faults: {faults:#?}");
        }
    }
}

/// Gateways run as the shipped service account, so that every test also shows that its roles are enough.
fn log_in(cluster: &Cluster) -> Kubeconfig {
    let objects = serde_saphyr::from_multiple(repo_file!("manifests/gateway/rbac.yaml")).unwrap();
    objects.into_iter().for_each(|object| _ = cluster.create(Object(object)));
    let path = "/api/v1/namespaces/berth-system/serviceaccounts/berth-gateway/token";
    let issued = cluster.api.call("POST", path, &json!({"spec": {}}));
    let token = issued.text("/status/token").map(str::to_owned);
    let account = Kubeconfig { token, ..cluster.scheduler.clone() };
    let api = Api::new(&account);
    let lease = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth-gateway";
    eventually("the roles are in force", || api.text("/api/v1/pods").0 == 200 && api.text(lease).0 == 404);
    account
}

pub struct Gateway {
    pub berth: Berth,
    /// Where the proxy listens.
    pub port: u16,
}

impl Gateway {
    pub fn connect(&self) -> Client {
        Client::to(self.port)
    }

    /// Sends a GET on a new connection, and leaves the reply to be read.
    pub fn begin(&self, host: &str, path: &str) -> Client {
        let mut client = self.connect();
        client.send(&format!("GET {path}"), host, &[]);
        client
    }

    #[track_caller]
    pub fn get(&self, host: &str, path: &str) -> Reply {
        self.begin(host, path).reply()
    }

    /// Waits until a Deployment's metric, such as `queue_length`, has this value.
    #[track_caller]
    pub fn reports(&self, deployment: &str, metric: &str, value: u32) {
        let label = format!("deployment=\"{deployment}\"");
        self.berth.reports(&format!("berth_gateway_{metric}"), &[&label], value.into());
    }

    /// Sends SIGTERM, and waits until new connections are refused.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.berth.process.signal("TERM");
        eventually("the listener is closed", || {
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_err()
        });
    }

    #[track_caller]
    pub fn exits_cleanly(mut self) {
        assert_eq!(self.berth.process.wait().code(), Some(0));
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.terminate();
        self.exits_cleanly();
    }
}
