//! etcd and kube-apiserver on loopback. They take seconds to start, so tests reuse them, one test at a time.

use std::{fs, path::Path, process::Command, sync::Mutex};

use serde_json::json;
use tempfile::TempDir;

use super::{
    api::{Api, Kubeconfig},
    objects::shipped_access,
    process::{Process, free_port},
    programs::program,
    wait::eventually,
};

/// Where berth's service account and its Lease are.
pub const BERTH_NAMESPACE: &str = "berth-system";

/// The features of DRA that 1.34 has as alpha.
pub const DEVICE_GATES: &str = "DRAConsumableCapacity=true,DRAPartitionableDevices=true,DRADeviceTaints=true,\
    DRADeviceBindingConditions=true,DRAExtendedResource=true";
const ETCD_DATA: &str = "etcd";

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct ControlPlane {
    pub api: Api,
    pub admin: Kubeconfig,
    /// The service account of `manifests/rbac.yaml`, in its namespace.
    pub scheduler: Kubeconfig,
    /// A user who can log in, and whom no role is bound to.
    pub nobody: Kubeconfig,
    apiserver: Option<Process>,
    apiserver_command: Command,
    etcd: Process,
    etcd_command: Command,
    dir: TempDir,
}

impl ControlPlane {
    pub fn take() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        idle.unwrap_or_else(Self::start)
    }

    pub fn give_back(self) {
        IDLE.lock().unwrap().push(self);
    }

    pub fn stop_idle() {
        IDLE.lock().unwrap().clear();
    }

    /// Kills kube-apiserver if it runs, and starts it on the same port and data.
    pub fn restart_apiserver(&mut self) {
        self.apiserver = None;
        let apiserver = self.apiserver.insert(Process::start(&mut self.apiserver_command));
        eventually("kube-apiserver is ready", || {
            self.etcd.assert_running();
            apiserver.assert_running();
            ["/api/v1/namespaces/default", "/readyz"].iter().all(|path| self.api.text(path).0 == 200)
        });
    }

    /// Stops both programs, and copies what they have stored. Only `restore` starts them again.
    pub fn back_up(&mut self) -> TempDir {
        self.apiserver = None;
        self.etcd.signal("TERM");
        self.etcd.wait();
        let backup = TempDir::with_prefix("berth-backup-").unwrap();
        copy_etcd_data(self.dir.path(), backup.path());
        backup
    }

    /// Starts both programs afresh, on a copy of the backup.
    pub fn restore(&mut self, backup: &TempDir) {
        self.apiserver = None;
        self.etcd.kill();
        fs::remove_dir_all(self.dir.path().join(ETCD_DATA)).unwrap();
        copy_etcd_data(backup.path(), self.dir.path());
        self.etcd = Process::start(&mut self.etcd_command);
        self.restart_apiserver();
    }

    pub fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.apiserver.iter().chain([&self.etcd]).map(Process::id)
    }

    /// Starts a control plane without the Priority admission plugin, so that a pod can set `spec.priority`.
    pub fn start() -> Self {
        Self::start_with(&["--disable-admission-plugins=Priority"])
    }

    pub fn with_priority_classes() -> Self {
        Self::start_with(&[])
    }

    pub fn with_device_gates() -> Self {
        Self::start_with(&[
            "--disable-admission-plugins=Priority",
            "--feature-gates",
            DEVICE_GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",
        ])
    }

    fn start_with(apiserver_flags: &[&str]) -> Self {
        let (mut etcd, mut apiserver) = (program("etcd"), program("kube-apiserver"));
        let dir = TempDir::with_prefix("berth-e2e-").unwrap();
        let write = |name: &str, text: &str| {
            fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name).display().to_string()
        };
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = write("tls.crt", &identity.cert.pem());
        let key = write("tls.key", &identity.signing_key.serialize_pem());
        let [admin, nobody] = [(); 2].map(|()| random_token());
        let tokens = write("tokens.csv", &format!("{admin},admin,1,system:masters\n{nobody},nobody,2\n"));

        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        etcd.current_dir(&dir)
            .args(["--data-dir", ETCD_DATA])
            .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers, "--unsafe-no-fsync"])
            .args(["--heartbeat-interval=10", "--election-timeout=100"]);
        let port = free_port().to_string();
        apiserver
            .args(["--etcd-servers", &clients, "--secure-port", &port])
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
            .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"])
            .args(["--tls-cert-file", &certificate, "--tls-private-key-file", &key])
            .args(["--token-auth-file", &tokens, "--authorization-mode=RBAC"])
            .args(["--service-account-key-file", &certificate, "--service-account-signing-key-file", &key])
            .arg("--service-account-issuer=berth-e2e")
            // These admission plugins depend on controllers, which most tests do not run.
            .arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
            .args(apiserver_flags);

        let [admin, nobody] = [admin, nobody].map(|token| Kubeconfig {
            server: format!("https://127.0.0.1:{port}"),
            certificate_file: Some(certificate.clone()),
            token: Some(token),
            namespace: None,
        });
        let mut this = Self {
            api: Api::new(&admin),
            scheduler: admin.clone(),
            admin,
            nobody,
            apiserver: None,
            apiserver_command: apiserver,
            etcd: Process::start(&mut etcd),
            etcd_command: etcd,
            dir,
        };
        this.restart_apiserver();
        this.log_in_as_service_account();
        this
    }

    fn log_in_as_service_account(&mut self) {
        shipped_access().for_each(|object| _ = self.api.create(&object));
        let path = format!("/api/v1/namespaces/{BERTH_NAMESPACE}/serviceaccounts/berth/token");
        let issued = self.api.call("POST", &path, &json!({"spec": {"expirationSeconds": 7 * 24 * 3600}}));
        self.scheduler.token = Some(issued.text("/status/token").unwrap().into());
        self.scheduler.namespace = Some(BERTH_NAMESPACE.into());

        let api = Api::new(&self.scheduler);
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{BERTH_NAMESPACE}/leases/berth");
        eventually("the roles are in force", || {
            api.text("/api/v1/nodes").0 == 200 && api.text(&lease).0 == 404
        });
    }
}

fn copy_etcd_data(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-Rp").arg(from.join(ETCD_DATA)).arg(to).status().unwrap().success());
}

/// Other users of the machine can reach a loopback port, so tokens come from a fresh key.
fn random_token() -> String {
    rcgen::KeyPair::generate().unwrap().public_key_raw()[1..17]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
