//! The schedulers that are measured, and their settings. All log in as the administrator, whom the server
//! never throttles.

use std::{fmt, path::Path, process::Command};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::harness::{ControlPlane, Process, free_port, program, save};

/// kube-scheduler's rate limit, set far above what the server can take. The default of 50 would measure only
/// the limiter.
const REQUESTS_PER_SECOND: u32 = 5_000;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contestant {
    /// With its defaults, but no election
    Berth,
    /// With its rate limit lifted, and no election
    KubeScheduler,
    /// Bare Bindings from this driver: no decisions and no events
    Ceiling,
}

pub struct Scheduler {
    pub process: Process,
    _files: Vec<NamedTempFile>,
}

impl Contestant {
    /// Starts the scheduler. `None` for the ceiling, which has no process.
    pub fn start(self, control_plane: &ControlPlane, berth: &Path) -> Option<Scheduler> {
        let kubeconfig = control_plane.admin.save();
        match self {
            Self::Berth => {
                let mut command = Command::new(berth);
                command.args(["run", "--leader-elect=false", &format!("--listen=127.0.0.1:{}", free_port())]);
                let process = Process::start(command.arg("--kubeconfig").arg(kubeconfig.path()));
                Some(Scheduler { process, _files: vec![kubeconfig] })
            }
            Self::KubeScheduler => {
                let configuration = json!({
                    "apiVersion": "kubescheduler.config.k8s.io/v1",
                    "kind": "KubeSchedulerConfiguration",
                    "clientConnection": {
                        "kubeconfig": kubeconfig.path(), "qps": REQUESTS_PER_SECOND, "burst": REQUESTS_PER_SECOND,
                    },
                    "leaderElection": {"leaderElect": false},
                    // kube-scheduler takes berth's name, so that the same pods serve both.
                    "profiles": [{"schedulerName": "berth"}],
                });
                let (file, mut command) = (save(&configuration.to_string()), program("kube-scheduler"));
                let process = Process::start(command.args(["--secure-port=0", "--config"]).arg(file.path()));
                Some(Scheduler { process, _files: vec![kubeconfig, file] })
            }
            Self::Ceiling => None,
        }
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&super::name(self))
    }
}
