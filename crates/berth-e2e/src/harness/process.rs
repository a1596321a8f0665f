//! Child processes that never outlive their owner.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use tempfile::NamedTempFile;

use super::{runner::report, wait::wait_for};

const REPORTED_LINES: usize = 60;

#[must_use = "the process is killed when this is dropped"]
pub struct Process {
    name: String,
    child: Child,
    /// A process that kills the child if the test binary dies without unwinding, which closes its input.
    watchdog: Child,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdout(command, Stdio::null())
    }

    /// The environment is emptied, so that no child can find the developer's own cluster.
    pub fn start_with_stdout(command: &mut Command, stdout: Stdio) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap().display().to_string();
        let stderr = NamedTempFile::new().unwrap();
        command.env_clear().stdin(Stdio::null()).stdout(stdout).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read -r _; kill -KILL {}", child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { name, child, watchdog, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    /// Shows the end of the log if the running test fails.
    pub fn report_log(&self) {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(REPORTED_LINES)..].join("\n");
        report(&format!("\n--- log of {} ---\n{tail}", self.name));
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&mut self, name: &str) {
        self.assert_running();
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("{} ended early ({status}):\n{}", self.name, self.log());
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} exits", self.name), || self.exit_status())
    }

    pub fn kill(&mut self) {
        kill(&mut self.watchdog);
        kill(&mut self.child);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        // The watchdog must go too, since another process may now get the child's ID.
        kill(&mut self.watchdog);
        Some(status)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn kill(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}

/// A loopback port that nothing listens on. It lies below the ephemeral range, where no outgoing
/// connection can take it before a child listens on it.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(977);
    (0..1000)
        .map(|_| 12_000 + (start.wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}
