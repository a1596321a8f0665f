//! A cloud of Node objects, which takes its orders from the script `hook` or from a MachineDeployment.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle, sleep},
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

use super::machines::Machines;
use crate::harness::*;

pub const FOLDER: &str = repo_path!("crates/berth-e2e/tests/e2e/cycle");
pub const NODES: &str = "/api/v1/nodes?labelSelector=pool%3Da";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// How long a node takes to boot or to go.
pub const DELAY: Duration = Duration::from_millis(200);

/// A node of the pool `pool=a`.
pub fn member(name: &str) -> Object {
    let mut node = node(name, 4).label("pool", "a").spec("providerID", json!(format!("fake://{name}")));
    node.0["status"]["nodeInfo"]["bootID"] = json!("first");
    node
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub fn set_ready(api: &Api, name: &str, ready: bool) {
    let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
    set_status(api, name, json!({"conditions": conditions}));
}

pub fn set_status(api: &Api, name: &str, status: Value) {
    api.call("PATCH", &format!("{}/status", node_path(name)), &json!({"status": status}));
}

/// Its switches are files: `fail-VERB` and `hang-VERB` for the hook, `paused` to put off all orders, and
/// `broken-image` for new nodes that never turn Ready.
pub struct Cloud {
    folder: TempDir,
    /// The thread runs until the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Cloud {
    pub fn start(api: &Api, machines: Option<Machines>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        symlink(format!("{FOLDER}/hook"), folder.path().join("hook")).unwrap();
        let mut fleet = Fleet { api: api.clone(), folder: folder.path().into(), launched: 0, obeyed: 0 };
        let (sender, receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            while receiver.recv_timeout(DELAY / 4) == Err(RecvTimeoutError::Timeout) {
                match &machines {
                    _ if fleet.folder.join("paused").exists() => {}
                    Some(machines) => machines.reconcile(&mut fleet),
                    None => fleet.obey_hook(),
                }
            }
            fleet.api.list(NODES).iter().for_each(|node| fleet.api.remove(&node_path(node.name())));
        });
        Self { folder, thread: Some((sender, thread)) }
    }

    pub fn hook(&self) -> PathBuf {
        self.folder.path().join("hook")
    }

    pub fn turn_on(&self, switch: &str) {
        fs::write(self.folder.path().join(switch), "").unwrap();
    }

    pub fn turn_off(&self, switch: &str) {
        fs::remove_file(self.folder.path().join(switch)).unwrap();
    }

    /// The arguments of every call of the hook so far.
    pub fn calls(&self) -> Vec<String> {
        lines(&self.folder.path().join("calls"))
    }

    /// The selector, node and provider ID that the last call was given.
    pub fn environment(&self) -> String {
        lines(&self.folder.path().join("environment")).concat()
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        let Some((sender, thread)) = self.thread.take() else { return };
        drop(sender);
        assert!(thread.join().is_ok() || thread::panicking(), "the cloud failed");
    }
}

pub fn lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

pub struct Fleet {
    api: Api,
    folder: PathBuf,
    launched: usize,
    obeyed: usize,
}

impl Fleet {
    pub fn next_name(&mut self) -> String {
        self.launched += 1;
        format!("new-{}", self.launched)
    }

    /// A node registers before it is Ready.
    pub fn launch(&self, mut node: Object) {
        node.0["status"]["conditions"][0]["status"] = json!("False");
        self.api.create(&node);
        sleep(DELAY);
        set_ready(&self.api, node.name(), !self.folder.join("broken-image").exists());
    }

    fn obey_hook(&mut self) {
        let Some(order) = lines(&self.folder.join("orders")).into_iter().nth(self.obeyed) else { return };
        self.obeyed += 1;
        sleep(DELAY);
        let words: Vec<_> = order.split(' ').collect();
        match (words[0], words[1]) {
            ("resize", size) => {
                for _ in self.api.list(NODES).len()..size.parse().unwrap() {
                    let node = member(&self.next_name());
                    self.launch(if words[2].is_empty() { node } else { node.label(ZONE, words[2]) });
                }
            }
            ("remove", name) => self.api.remove(&node_path(name)),
            ("reimage", name) => {
                set_ready(&self.api, name, false);
                set_status(&self.api, name, json!({"nodeInfo": {"bootID": "second"}}));
                sleep(DELAY);
                set_ready(&self.api, name, true);
            }
            _ => panic!("no such order: {order}"),
        }
    }
}
