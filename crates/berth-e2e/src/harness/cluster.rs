//! An empty cluster that one test has to itself.

use std::{
    cell::{RefCell, RefMut},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    api::{Api, Kubeconfig},
    auditor::Auditor,
    berth::Berth,
    control_plane::{BERTH_NAMESPACE, ControlPlane},
    kubelet::Kubelet,
    objects::{Object, pod},
    process::Process,
    programs::program,
    proxy::Proxy,
    recorder::{Change, Recorder},
    runner::{ignore, report},
    wait::{consistently, eventually, wait_for},
};

pub const CYCLE_NAMESPACE: &str = "berth-cycle";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// The collections in which schedulers and controllers create objects, which are emptied after each test.
const BY_PRODUCTS: &[(&str, &str, &str)] = &[
    ("/apis/apps/v1", "default", "replicasets"),
    ("/apis/apps/v1", "default", "controllerrevisions"),
    ("/api/v1", "default", "pods"),
    ("/api/v1", "default", "persistentvolumeclaims"),
    ("/apis/resource.k8s.io/v1", "default", "resourceclaims"),
    ("/apis/coordination.k8s.io/v1", BERTH_NAMESPACE, "leases"),
    ("/api/v1", BERTH_NAMESPACE, "configmaps"),
    ("/apis/coordination.k8s.io/v1", CYCLE_NAMESPACE, "leases"),
    ("/api/v1", CYCLE_NAMESPACE, "configmaps"),
    ("/api/v1", "default", "events"),
];

/// Dropping it fails the test if the auditor saw a fault. Pods are in the namespace `default`.
pub struct Cluster {
    pub api: Api,
    pub admin: Kubeconfig,
    /// berth's shipped service account, so that every test also shows that its roles are enough.
    pub scheduler: Kubeconfig,
    /// A user whom no role is bound to.
    pub nobody: Kubeconfig,
    /// The fake kubelet, or `None` if the nodes are real.
    kubelet: Option<Kubelet>,
    recorder: Recorder,
    auditor: RefCell<Auditor>,
    kubeconfig_file: NamedTempFile,
    created: RefCell<Vec<String>>,
    control_plane: Option<ControlPlane>,
}

/// Starting programs and changing objects.
impl Cluster {
    pub fn with(objects: impl IntoIterator<Item = Object>) -> Self {
        let mut cluster = Self::on(ControlPlane::take());
        cluster.kubelet = Some(Kubelet::start(&cluster.api));
        for object in objects {
            cluster.create(object);
        }
        cluster
    }

    /// A cluster with no stand-in for the kubelets, whose pods get their priority from their class.
    pub fn for_real_nodes() -> Self {
        Self::on(ControlPlane::with_priority_classes())
    }

    /// A cluster whose server has DRA's alpha features, and no stand-in for the kubelets.
    pub fn with_device_gates() -> Self {
        Self::with([]).needs_api("resource.k8s.io/v1");
        Self::on(ControlPlane::with_device_gates())
    }

    fn on(control_plane: ControlPlane) -> Self {
        Self {
            api: control_plane.api.clone(),
            admin: control_plane.admin.clone(),
            scheduler: control_plane.scheduler.clone(),
            nobody: control_plane.nobody.clone(),
            kubelet: None,
            recorder: Recorder::start(&control_plane.api),
            auditor: RefCell::default(),
            kubeconfig_file: control_plane.admin.save(),
            created: RefCell::default(),
            control_plane: Some(control_plane),
        }
    }

    /// Ends the test as ignored on an older server, which lacks an API such as `resource.k8s.io/v1`.
    pub fn needs_api(&self, api: &'static str) {
        if self.api.text(&format!("/apis/{api}")).0 == 404 {
            ignore(format!("the server does not have {api}"));
        }
    }

    /// Starts berth and waits until it is ready.
    #[track_caller]
    pub fn berth(&self, flags: &[&str]) -> Berth {
        Berth::spawn(&self.scheduler, flags).ready()
    }

    #[track_caller]
    pub fn berth_behind_a_proxy(&self, flags: &[&str]) -> (Proxy, Berth) {
        let proxy = Proxy::to(&self.scheduler);
        let berth = Berth::spawn(&proxy.kubeconfig, flags).ready();
        (proxy, berth)
    }

    /// Starts berth with these `preemption` settings, and waits until it is ready.
    #[track_caller]
    pub fn berth_with_preemption(&self, kubeconfig: &Kubeconfig, settings: Value) -> Berth {
        let profiles = json!([{"schedulerName": "berth", "preemption": settings}]);
        let configuration =
            json!({"apiVersion": "berth.dev/v1", "kind": "Configuration", "profiles": profiles});
        Berth::spawn_configured(kubeconfig, &configuration.to_string()).ready()
    }

    /// Starts the real scheduler, as `default-scheduler`.
    pub fn kube_scheduler(&self) -> Process {
        self.component(&mut program("kube-scheduler"))
    }

    /// Starts the real scheduler with another kubeconfig, such as a proxy's. The proxy passes on only JSON.
    pub fn kube_scheduler_at(&self, kubeconfig: &Kubeconfig) -> (Process, NamedTempFile) {
        let (file, mut command) = (kubeconfig.save(), program("kube-scheduler"));
        command.args(["--kube-api-content-type=application/json", "--secure-port=0", "--leader-elect=false"]);
        (Process::start(command.arg("--kubeconfig").arg(file.path())), file)
    }

    /// Starts kube-controller-manager with these controllers, such as `deployment,replicaset`.
    pub fn controllers(&self, names: &str) -> Process {
        self.component(program("kube-controller-manager").args(["--controllers", names]))
    }

    fn component(&self, command: &mut Command) -> Process {
        let kubeconfig = self.kubeconfig_file.path();
        Process::start(
            command.args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"]).arg(kubeconfig),
        )
    }

    /// Installs the shipped CRD. The recorder has started without it, so the auditor is told of these queues here.
    pub fn install_queues(&self, queues: impl IntoIterator<Item = Object>) {
        self.create(Object(serde_saphyr::from_str(crate::repo_file!("manifests/queue-crd.yaml")).unwrap()));
        self.wait_until_served("berth.dev/v1", "queues");
        for queue in queues {
            let object = self.create(queue);
            self.auditor().observe(Change { version: object.version(), object, deleted: false });
        }
    }

    /// Installs a namespaced CRD that takes any fields.
    pub fn install_crd(&self, api: &str, kind: &str) {
        let ((group, version), plural) = (api.split_once('/').unwrap(), kind.to_lowercase() + "s");
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let name = format!("{plural}.{group}");
        self.create(
            Object::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with("spec", spec),
        );
        self.wait_until_served(api, &plural);
    }

    pub fn wait_until_served(&self, api: &str, plural: &str) {
        let paths = [format!("/apis/{api}"), format!("/apis/{api}/{plural}")];
        eventually("the CRD is served", || paths.iter().all(|path| self.api.text(path).0 == 200));
    }

    /// Creates an object of any kind, with its status.
    #[track_caller]
    pub fn create(&self, object: Object) -> Object {
        let created = self.api.create(&object);
        self.created.borrow_mut().push(created.path());
        created
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Object {
        self.api.call("PATCH", path, &patch)
    }

    /// Removes a pod at once, as if its containers had just exited.
    #[track_caller]
    pub fn remove_pod(&self, name: &str) {
        let pod = self.pod(name);
        if !pod.is_terminating() {
            self.expect_deletion(&pod);
        }
        self.api.remove(&pod.path());
    }

    /// Deletes a pod with its grace period, as its owner would.
    #[track_caller]
    pub fn delete_pod(&self, name: &str) {
        let pod = self.pod(name);
        self.expect_deletion(&pod);
        self.api.call("DELETE", &pod.path(), &Value::Null);
    }

    /// Tells the auditor that the pod's owner is going to delete it, which is no eviction.
    pub fn expect_deletion(&self, pod: &Object) {
        self.auditor.borrow_mut().deleted_by_test.insert(pod.uid().to_owned());
    }

    /// Kills kube-apiserver with no warning, and waits until a new one is ready.
    pub fn restart_apiserver(&mut self) {
        self.control_plane.as_mut().unwrap().restart_apiserver();
    }
}

/// Reading objects and waiting for them.
impl Cluster {
    #[track_caller]
    pub fn pod(&self, name: &str) -> Object {
        self.api.get(&format!("{PODS}/{name}"))
    }

    pub fn pods(&self) -> Vec<Object> {
        self.api.list(PODS)
    }

    /// The running pods that were deleted by anything but the test, sorted by name.
    pub fn victims(&self) -> Vec<String> {
        let mut victims = self.auditor().victims.clone();
        victims.sort();
        victims
    }

    /// Takes the faults that the auditor saw, for a test that expects some.
    pub fn take_faults(&self) -> Vec<String> {
        std::mem::take(&mut self.auditor().faults)
    }

    /// Waits until berth has nothing left to do: no pending pod could be bound or could preempt, and no node
    /// is fenced.
    #[track_caller]
    pub fn comes_to_rest(&self) {
        let mut last = Ok(());
        eventually("the cluster comes to rest", || {
            let verdict = self.auditor().check_rest();
            if let Err(violation) = &verdict
                && verdict != last
            {
                report(&format!("not at rest: {violation}"));
            }
            last = verdict;
            last.is_ok()
        });
    }

    /// Waits until the pod is bound, and returns its node.
    #[track_caller]
    pub fn bound(&self, name: &str) -> String {
        wait_for(&format!("{name} is bound"), || self.pod(name).node_name().map(str::to_owned))
    }

    /// Waits until the pod is nominated, and returns the node.
    #[track_caller]
    pub fn nominated(&self, name: &str) -> String {
        wait_for(&format!("{name} is nominated"), || self.pod(name).nominated_node().map(str::to_owned))
    }

    /// Waits until the pod is terminating, and returns it.
    #[track_caller]
    pub fn terminating(&self, name: &str) -> Object {
        wait_for(&format!("{name} is terminating"), || Some(self.pod(name)).filter(Object::is_terminating))
    }

    /// Waits until a scheduler has refused the pod, and returns the message of its condition.
    #[track_caller]
    pub fn unschedulable(&self, name: &str) -> String {
        wait_for(&format!("{name} is unschedulable"), || {
            let pod = self.pod(name);
            assert_eq!(pod.node_name(), None, "{name} was bound");
            let condition = pod.condition("PodScheduled");
            let refused = condition["status"] == "False" && condition["reason"] == "Unschedulable";
            if refused { condition["message"].as_str().map(str::to_owned) } else { None }
        })
    }

    /// Waits for an event with this reason about the pod.
    #[track_caller]
    pub fn event(&self, pod: &Object, reason: &str) -> Object {
        wait_for(&format!("{} has a {reason} event", pod.name()), || {
            let events = self.api.list("/apis/events.k8s.io/v1/events");
            events
                .into_iter()
                .find(|event| event["regarding"]["uid"] == pod.uid() && event["reason"] == reason)
        })
    }

    /// Waits until berth has seen every pod so far, and then checks for a while that the pod is not bound.
    #[track_caller]
    pub fn stays_pending(&self, name: &str) {
        let probe = self.create(pod("probe", 0).selects("no-such-label", "true"));
        eventually("berth answers a probe", || !self.pod("probe").condition("PodScheduled").is_null());
        self.api.remove(&probe.path());
        consistently(&format!("{name} is pending"), || self.pod(name).node_name().is_none());
    }
}

impl Cluster {
    /// The auditor, once it has judged everything that has happened so far.
    fn auditor(&self) -> RefMut<'_, Auditor> {
        let mut auditor = self.auditor.borrow_mut();
        self.recorder.take_changes().into_iter().for_each(|change| auditor.observe(change));
        auditor
    }

    fn report_pods(&self) {
        let Ok(list) = serde_json::from_str(&self.api.text(PODS).1) else { return };
        report("\n--- pods ---");
        for pod in Object(list).items("/items").take(30).cloned().map(Object) {
            let (node, nominated) = (pod.node_name().unwrap_or("-"), pod.nominated_node().unwrap_or("-"));
            let message = pod.condition("PodScheduled")["message"].as_str().unwrap_or_default();
            let terminating = pod.is_terminating();
            report(&format!(
                "{} node={node} nominated={nominated} terminating={terminating} {message}",
                pod.name()
            ));
        }
        let auditor = self.auditor.borrow();
        report(&format!("victims: {:?}\nfaults: {:?}", auditor.victims, auditor.faults));
    }

    /// Deletes what the test left behind, and returns whether another test can use the control plane.
    fn empty(&self) -> bool {
        let created = self.created.take();
        // With no controller to finalize it, a namespace is never deleted, and deleting a CRD takes a while.
        let lingers = |path: &String| {
            let collection = path.rsplit('/').nth(1);
            matches!(collection, Some("namespaces" | "customresourcedefinitions"))
        };
        if created.iter().any(lingers) {
            return false;
        }
        created.iter().rev().for_each(|path| self.api.remove(path));
        for (group, namespace, plural) in BY_PRODUCTS {
            let collection = format!("{group}/namespaces/{namespace}/{plural}");
            let Some(list) = self.api.try_call("GET", &collection, &Value::Null) else { continue };
            for object in list.items("/items").cloned().map(Object) {
                self.api.remove(&format!("{collection}/{}", object.name()));
            }
        }
        true
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.report_pods();
        }
        let faults = self.take_faults();
        assert!(faults.is_empty(), "the auditor saw faults: {faults:#?}");
        if self.kubelet.is_some() && self.empty() {
            self.control_plane.take().unwrap().give_back();
        }
    }
}
