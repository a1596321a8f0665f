//! The backend and the two proxies, each on a loopback port.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    harness::{
        Api, ControlPlane, Object, PATIENCE, Process, deployment, eventually, free_port, pod, program,
    },
    usage,
};

pub const HOST: &str = "backend.default";
const BODY: &str = "Hello from the backend.";
/// nginx would close a connection after 1,000 requests, and the gateway does not.
const KEEP_ALIVE: &str = "keepalive_requests 1000000000;";

pub struct Server {
    pub name: &'static str,
    pub port: u16,
    process: Process,
    _files: Option<TempDir>,
}

impl Server {
    pub fn backend(workers: u32) -> Self {
        Self::start_nginx("no proxy", workers, "", &format!("return 200 '{BODY}';"))
    }

    pub fn nginx(backend: &Self, workers: u32, connections: u32) -> Self {
        let port = backend.port;
        let upstream =
            format!("upstream backend {{ server 127.0.0.1:{port}; keepalive {connections}; {KEEP_ALIVE} }}");
        let location = "proxy_pass http://backend; proxy_http_version 1.1;
            proxy_set_header Connection ''; proxy_set_header Host $http_host;";
        Self::start_nginx("nginx", workers, &upstream, location)
    }

    pub fn gateway(backend: &Self, workers: u32, berth: &Path, control_plane: &ControlPlane) -> Self {
        create_workload(&control_plane.api, backend.port);
        let (port, kubeconfig) = (free_port(), control_plane.admin.save());
        let mut command = Command::new(berth.canonicalize().unwrap());
        command.args([
            "gateway",
            &format!("--proxy-listen=127.0.0.1:{port}"),
            &format!("--threads={workers}"),
        ]);
        command.args([&format!("--listen=127.0.0.1:{}", free_port()), "--kubeconfig"]).arg(kubeconfig.path());
        Self { name: "berth gateway", port, process: Process::start(&mut command), _files: None }.answering()
    }

    /// The CPU time of the server, including nginx's workers.
    pub fn cpu_seconds(&self) -> f64 {
        let id = self.process.id();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        children.split_whitespace().map(|id| id.parse().unwrap()).chain([id]).map(usage::cpu_seconds).sum()
    }

    fn start_nginx(name: &'static str, workers: u32, upstream: &str, location: &str) -> Self {
        let (port, files) = (free_port(), TempDir::with_prefix("berth-nginx-").unwrap());
        // Only root may write to nginx's built-in paths.
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {module};"))
            .concat();
        let configuration = format!(
            "daemon off; pid nginx.pid; error_log stderr; worker_processes {workers};
            events {{ worker_connections 16384; }}
            http {{
                access_log off; {KEEP_ALIVE} {paths} {upstream}
                server {{ listen 127.0.0.1:{port} reuseport; location / {{ {location} }} }}
            }}"
        );
        fs::write(files.path().join("nginx.conf"), configuration).unwrap();
        let mut nginx = program("nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(files.path());
        Self { name, port, process: Process::start(&mut nginx), _files: Some(files) }.answering()
    }

    fn answering(mut self) -> Self {
        eventually(&format!("{} answers with the backend's body", self.name), || {
            self.process.assert_running();
            self.get().is_ok_and(|reply| reply.starts_with("HTTP/1.1 200") && reply.ends_with(BODY))
        });
        self
    }

    fn get(&self) -> std::io::Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream
            .write_all(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut reply).map(|_| reply)
    }
}

impl Drop for Server {
    /// Stops the server gracefully, since killing nginx would leave its workers running.
    fn drop(&mut self) {
        if self.process.exit_status().is_none() {
            self.process.signal("TERM");
            self.process.wait();
        }
    }
}

/// Creates a Deployment whose one pod is the backend, as the controllers and a kubelet would leave it.
fn create_workload(api: &Api, port: u16) {
    let mut pod = pod("backend", 1).label("app", "backend");
    pod.0["spec"]["containers"][0]["ports"] = json!([{"containerPort": port}]);
    let workload = deployment("backend", 1, pod.clone());
    let scale = json!({"autoscaling.knative.dev/min-scale": "1", "autoscaling.knative.dev/max-scale": "1"});
    let ready = json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});

    let deployment = api.create(&workload.clone().meta("annotations", scale));
    let replica_set = api.create(&owned_by(&deployment, workload.with("kind", json!("ReplicaSet"))));
    api.create(&owned_by(&replica_set, pod.with("status", ready)));
}

fn owned_by(owner: &Object, object: Object) -> Object {
    let (kind, name, uid) = (&owner["kind"], owner.name(), owner.uid());
    let reference =
        json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true});
    object.meta("ownerReferences", json!([reference]))
}
