//! A pool of nodes named `old-N` in a fake cloud, and `berth cycle` as a child process.

use std::{ffi::OsStr, fs, ops::RangeInclusive, process::Command};

use tempfile::NamedTempFile;

use super::{
    audit::Audit,
    cloud::{Cloud, NODES, member, node_path},
    machines::Machines,
};
use crate::harness::*;

pub const WEB: &str = "/api/v1/namespaces/default/pods?labelSelector=app%3Dweb";
pub const RECORDS: &str = "/api/v1/namespaces/berth-cycle/configmaps";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-cycle/leases";

/// Fields are dropped in this order, so that nothing writes to the cluster while it is emptied.
pub struct Pool {
    pub scheduler: Option<Berth>,
    controllers: Option<Process>,
    pub cloud: Cloud,
    audit: Audit,
    account: Api,
    kubeconfig: NamedTempFile,
    pub cluster: Cluster,
}

/// Setting the scene.
impl Pool {
    pub fn of(size: usize) -> Self {
        Self::with((1..=size).map(|n| member(&format!("old-{n}"))))
    }

    pub fn with(nodes: impl IntoIterator<Item = Object>) -> Self {
        Self::new(Cluster::with(nodes), None)
    }

    pub fn of_machines(size: usize, version: &'static str) -> (Self, Machines) {
        let cluster = Cluster::with([]);
        let machines = Machines::install(&cluster, version, size);
        (1..=size).for_each(|n| _ = cluster.create(machines.create(&format!("old-{n}"))));
        (Self::new(cluster, Some(machines.clone())), machines)
    }

    fn new(cluster: Cluster, machines: Option<Machines>) -> Self {
        let kubeconfig = log_in(&cluster);
        Self {
            scheduler: None,
            controllers: None,
            cloud: Cloud::start(&cluster.api, machines),
            audit: Audit::start(&cluster.api, NODES),
            account: Api::new(&kubeconfig),
            kubeconfig: kubeconfig.save(),
            cluster,
        }
    }

    /// Runs the Deployment `web` under a budget, with one pod on each node.
    pub fn serving(mut self, min_available: u32) -> Self {
        let (cluster, replicas) = (&self.cluster, self.names().len());
        self.controllers = Some(cluster.controllers("deployment,replicaset,disruption"));
        self.scheduler = Some(cluster.berth(&[]));
        cluster.create(deployment("web", replicas as u32, pod("web", 3).grace(0)));
        let budget = cluster.create(budget("web", min_available));
        eventually("web is up", || cluster.api.get(&budget.path())["status"]["currentHealthy"] == replicas);
        self
    }
}

/// A running pod that has a controller, though none that would replace it.
pub fn owned(name: &str, kind: &str, node: &str) -> Object {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    pod(name, 1).grace(0).on(node).meta("ownerReferences", json!([owner]))
}

fn log_in(cluster: &Cluster) -> Kubeconfig {
    let files = [repo_file!("manifests/cycle/cluster-api.yaml"), repo_file!("manifests/cycle/rbac.yaml")];
    let objects = files.into_iter().flat_map(|file| serde_saphyr::from_multiple(file).unwrap());
    let (namespaces, objects): (Vec<_>, Vec<_>) =
        objects.map(Object).partition(|it| it["kind"] == "Namespace");
    // The namespace stays for later tests, since a cluster that has created one is not used again.
    cluster.api.send("POST", "/api/v1/namespaces", &namespaces[0]);
    objects.into_iter().for_each(|object| _ = cluster.create(object));
    let path = "/api/v1/namespaces/berth-cycle/serviceaccounts/berth-cycle/token";
    let token = cluster.api.call("POST", path, &json!({"spec": {}})).text("/status/token").map(str::to_owned);

    let kubeconfig =
        Kubeconfig { token, namespace: Some(CYCLE_NAMESPACE.into()), ..cluster.scheduler.clone() };
    let api = Api::new(&kubeconfig);
    eventually("the roles are in force", || {
        api.text(NODES).0 == 200 && api.text(&format!("{RECORDS}/none")).0 == 404
    });
    kubeconfig
}

/// Cycling.
impl Pool {
    /// Starts a cycle of the pool through the hook.
    pub fn cycle(&self, flags: &[&str]) -> Run {
        self.start(self.command("pool=a", flags).arg("--hook").arg(self.cloud.hook()))
    }

    /// Starts `berth cycle` with these flags alone.
    pub fn berth_cycle(&self, selector: &str, flags: &[impl AsRef<OsStr>]) -> Run {
        self.start(&mut self.command(selector, flags))
    }

    fn command(&self, selector: &str, flags: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(berth_binary());
        command
            .args(["cycle", "--selector", selector, "--kubeconfig"])
            .arg(self.kubeconfig.path())
            .args(flags);
        command
    }

    fn start(&self, command: &mut Command) -> Run {
        let stdout = NamedTempFile::new().unwrap();
        Run { process: Process::start_with_stdout(command, stdout.reopen().unwrap().into()), stdout }
    }
}

/// Looking.
impl Pool {
    /// The status of a GET as the cycle's service account.
    pub fn status_of(&self, path: &str) -> u16 {
        self.account.text(path).0
    }

    pub fn node(&self, name: &str) -> Object {
        self.cluster.api.get(&node_path(name))
    }

    pub fn names(&self) -> Vec<String> {
        self.names_of(|_| true)
    }

    pub fn cordoned(&self) -> Vec<String> {
        self.names_of(|node| node["spec"]["unschedulable"] == true)
    }

    /// The nodes that have any annotation or taint of a cycle.
    pub fn marked(&self) -> Vec<String> {
        self.names_of(|node| {
            let marks = format!("{} {}", node["metadata"]["annotations"], node["spec"]["taints"]);
            marks.contains("berth")
        })
    }

    fn names_of(&self, keep: impl Fn(&Object) -> bool) -> Vec<String> {
        self.cluster.api.list(NODES).into_iter().filter(keep).map(|node| node.name().to_owned()).collect()
    }

    /// Expects a finished cycle that has left these nodes and nothing else, and that the pool went down
    /// to the one bound of usable nodes and up to the other of all nodes, but never beyond.
    #[track_caller]
    pub fn ends_as(&self, names: &[&str], bounds: RangeInclusive<usize>) {
        assert_eq!(self.names(), names);
        assert_eq!((self.cordoned(), self.marked()), (vec![], vec![]));
        assert_eq!(self.cluster.api.list(RECORDS).len(), 0);
        assert_eq!(self.audit.range(), bounds);
    }
}

/// Dropping it is a `kill -9`. Its output is shown if the test fails.
#[must_use = "the cycle is killed when this is dropped"]
pub struct Run {
    pub process: Process,
    stdout: NamedTempFile,
}

impl Run {
    /// Expects this exit status, and returns stdout.
    #[track_caller]
    pub fn prints(mut self, status: i32) -> String {
        assert_eq!(self.process.wait().code(), Some(status));
        fs::read_to_string(&self.stdout).unwrap()
    }

    /// Returns the lines of progress, without their times.
    #[track_caller]
    pub fn succeeds(mut self) -> Vec<String> {
        assert_eq!(self.process.wait().code(), Some(0));
        self.process.log().lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
    }

    /// Expects exit status 1, and an error with all of these words.
    #[track_caller]
    pub fn fails(mut self, words: &[&str]) {
        assert_eq!(self.process.wait().code(), Some(1));
        let log = self.process.log();
        let error = &log[log.find("error").expect("an error")..];
        assert!(words.iter().all(|word| error.contains(word)), "expected {words:?} in: {error}");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.process.report_log();
        report(&fs::read_to_string(&self.stdout).unwrap_or_default());
    }
}
