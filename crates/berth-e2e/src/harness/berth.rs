//! `berth run` or `berth gateway` as a child process.

use std::{path::Path, process::Command};

use tempfile::NamedTempFile;

use super::{
    api::{Api, Kubeconfig, save},
    binary::berth_binary,
    process::{Process, free_port},
    wait::eventually,
};

/// A running berth, which is killed with SIGKILL when dropped. Its log is shown if the test fails.
#[must_use = "berth is killed when this is dropped"]
pub struct Berth {
    pub process: Process,
    http: Api,
    files: Vec<NamedTempFile>,
}

impl Berth {
    /// Starts berth without waiting for it. Leader election and the start-up hold are off unless `flags` sets
    /// them.
    pub fn spawn(kubeconfig: &Kubeconfig, flags: &[&str]) -> Self {
        let file = kubeconfig.save();
        let mut berth = Self::spawn_with_kubeconfig_at(file.path(), flags);
        berth.files.push(file);
        berth
    }

    /// Starts berth with this text as its configuration file.
    pub fn spawn_configured(kubeconfig: &Kubeconfig, configuration: &str) -> Self {
        let file = save(configuration);
        let mut berth = Self::spawn(kubeconfig, &["--config", file.path().to_str().unwrap()]);
        berth.files.push(file);
        berth
    }

    pub fn spawn_with_kubeconfig_at(path: &Path, flags: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new(berth_binary());
        command.args(["run", "--listen", &format!("127.0.0.1:{port}"), "--kubeconfig"]).arg(path).args(flags);
        for (name, off) in [("--leader-elect", "false"), ("--startup-hold", "0s")] {
            if !flags.iter().any(|flag| flag.starts_with(name)) {
                command.arg(format!("{name}={off}"));
            }
        }
        let http = Api::new(&Kubeconfig::plain_http(port));
        Self { process: Process::start(&mut command), http, files: Vec::new() }
    }

    /// Starts `berth gateway` with this text as its configuration file, and its proxy on this port.
    pub fn spawn_gateway(kubeconfig: &Kubeconfig, configuration: &str, proxy_port: u16) -> Self {
        let (port, files) = (free_port(), vec![kubeconfig.save(), save(configuration)]);
        let mut command = Command::new(berth_binary());
        command.args(["gateway", "--proxy-listen", &format!("127.0.0.1:{proxy_port}")]);
        command.args(["--listen", &format!("127.0.0.1:{port}")]);
        command.arg("--kubeconfig").arg(files[0].path()).arg("--config").arg(files[1].path());
        Self { process: Process::start(&mut command), http: Api::new(&Kubeconfig::plain_http(port)), files }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        eventually("berth is ready", || {
            self.process.assert_running();
            self.get("/readyz").0 == 200
        });
        self
    }

    /// The status and body from one of berth's endpoints.
    pub fn get(&self, path: &str) -> (u16, String) {
        match self.http.text(path) {
            // berth closes an idle connection, and may do so just as it is used again.
            (0, _) => self.http.text(path),
            reply => reply,
        }
    }

    /// The sum of a metric's series that have all of these labels, such as `result="scheduled"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, page) = self.get("/metrics");
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    /// Waits until a metric has this value.
    #[track_caller]
    pub fn reports(&self, name: &str, labels: &[&str], value: f64) {
        eventually(&format!("{name}{labels:?} is {value}"), || self.metric(name, labels) == Some(value));
    }

    /// Expects exit status 2 with one error message, and returns that.
    #[track_caller]
    pub fn refusal(mut self) -> String {
        assert_eq!(self.process.wait().code(), Some(2));
        let log = self.process.log();
        let message: Vec<_> = log.lines().filter(|line| !line.contains(" INFO ")).collect();
        let headlines = message.iter().filter(|line| {
            line.to_lowercase().starts_with("error") || line.contains(" ERROR ") || line.contains(" WARN ")
        });
        assert!(!message.is_empty() && headlines.count() <= 1, "expected one message");
        message.join("\n")
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.process.report_log();
    }
}
