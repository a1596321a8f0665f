//! etcd and kube-apiserver on loopback. They take seconds to start, so tests take turns with them.

use std::fs;
use std::sync::Mutex;

use serde_json::json;
use tempfile::TempDir;

use super::api::{Api, Kubeconfig};
use super::objects::{Object, cluster_role};
use super::process::{Process, free_port};
use super::programs::program;
use super::wait::eventually;

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct ControlPlane {
    pub api: Api,
    pub admin: Kubeconfig,
    /// A user with the role of `manifests/rbac.yaml`, and no other.
    pub scheduler: Kubeconfig,
    /// A user who can log in, and whom no role is bound to.
    pub nobody: Kubeconfig,
    _processes: [Process; 2],
    _dir: TempDir,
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

    fn start() -> Self {
        let (mut etcd, mut apiserver) = (program("etcd"), program("kube-apiserver"));
        let dir = TempDir::with_prefix("berth-e2e-").unwrap();
        let write = |name: &str, text: &str| {
            fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name).display().to_string()
        };
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = write("tls.crt", &identity.cert.pem());
        let key = write("tls.key", &identity.signing_key.serialize_pem());
        let [admin, scheduler, nobody] = [(); 3].map(|()| random_token());
        let tokens = write(
            "tokens.csv",
            &format!("{admin},admin,1,system:masters\n{scheduler},berth,2\n{nobody},nobody,3\n"),
        );

        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Process::start(
            etcd.current_dir(&dir)
                .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
                .args(["--listen-peer-urls", &peers, "--unsafe-no-fsync"])
                .args(["--heartbeat-interval=10", "--election-timeout=100"]),
        );
        let port = free_port().to_string();
        let mut apiserver = Process::start(
            apiserver
                .args(["--etcd-servers", &clients, "--secure-port", &port])
                .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
                .args(["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"])
                .args(["--tls-cert-file", &certificate, "--tls-private-key-file", &key])
                .args(["--token-auth-file", &tokens, "--authorization-mode=RBAC"])
                .args([
                    "--service-account-key-file",
                    &certificate,
                    "--service-account-signing-key-file",
                    &key,
                ])
                .arg("--service-account-issuer=berth-e2e")
                // The first two need controllers. Without the third, a pod can state its own priority.
                .arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,Priority"),
        );

        let [admin, scheduler, nobody] = [admin, scheduler, nobody].map(|token| Kubeconfig {
            server: format!("https://127.0.0.1:{port}"),
            certificate_file: Some(certificate.clone()),
            token: Some(token),
        });
        let api = Api::new(&admin);
        eventually("kube-apiserver is ready", || {
            etcd.assert_running();
            apiserver.assert_running();
            ["/api/v1/namespaces/default", "/readyz"].iter().all(|path| api.text(path).0 == 200)
        });
        grant_cluster_role(&api, &scheduler);
        Self { api, admin, scheduler, nobody, _processes: [apiserver, etcd], _dir: dir }
    }
}

fn grant_cluster_role(api: &Api, scheduler: &Kubeconfig) {
    let role = api.create(&cluster_role());
    let binding = Object::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "berth")
        .with("roleRef", json!({"kind": "ClusterRole", "name": role.name()}))
        .with("subjects", json!([{"kind": "User", "name": "berth"}]));
    api.create(&binding);
    eventually("the role is in force", || Api::new(scheduler).text("/api/v1/nodes").0 == 200);
}

/// Other users of the machine can reach a loopback port, so tokens come from a fresh key.
fn random_token() -> String {
    rcgen::KeyPair::generate().unwrap().public_key_raw()[1..17]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
