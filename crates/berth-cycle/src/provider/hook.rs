//! The operator's own program, run with no shell.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use crate::{
    machine::{CallOutcome, Failure, Request},
    objects::Node,
    record::Call,
};

/// How much of the end of the hook's standard error goes into a failure's message.
const KEPT_BYTES: usize = 4096;
/// How long the pipe is read after the hook has ended. A process that it left running may keep it open.
const PIPE_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Hook {
    program: PathBuf,
    pub(super) timeout: Duration,
}

impl Hook {
    /// A name with no slash is looked for on the `PATH`.
    pub fn new(program: &Path, timeout: Duration) -> Result<Self, String> {
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let found = match program.components().count() {
            1 => std::env::split_paths(&folders).map(|folder| folder.join(program)).find(is_program),
            _ => Some(program.to_owned()).filter(is_program),
        };
        let missing =
            || format!("--hook {}: no such executable; one in this folder needs ./", program.display());
        Ok(Self { program: found.ok_or_else(missing)?, timeout })
    }

    pub(super) async fn call(
        &self,
        request: &Request,
        node: Option<&Node>,
        selector: &str,
    ) -> Result<(), (CallOutcome, Failure)> {
        let (verb, argument) = match &request.call {
            Call::Resize => ("resize", request.size.to_string()),
            Call::Remove(node) => ("remove", node.clone()),
            Call::Reimage(node) => ("reimage", node.clone()),
        };
        let failure = |outcome, what| {
            (outcome, Failure(format!("{} {verb} {argument} {what}", self.program.display())))
        };
        let mut command = Command::new(&self.program);
        command.args([verb, &argument]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        command.env("BERTH_SELECTOR", selector).env("BERTH_NODE", node.map_or("", Node::name));
        command.env("BERTH_PROVIDER_ID", node.map_or("", |node| &node.spec.provider_id));
        command.env("BERTH_ZONE", &request.zone);
        // In a process group of its own, Ctrl-C does not reach the hook, and a timeout kills its children too.
        let child = command.process_group(0).spawn();
        let child =
            child.map_err(|error| failure(CallOutcome::Refused, format!("could not be started: {error}")))?;

        let (status, stderr) = self.supervise(child).await;
        let output =
            String::from_utf8_lossy(&stderr).lines().map(str::trim_end).collect::<Vec<_>>().join(" | ");
        let output = if output.is_empty() { output } else { format!(": {output}") };
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) if status.code().is_some() => {
                Err(failure(CallOutcome::Refused, format!("failed ({status}){output}")))
            }
            Some(status) => Err(failure(CallOutcome::Unknown, format!("was ended ({status}){output}"))),
            None => Err(failure(CallOutcome::Unknown, format!("did not end within --hook-timeout{output}"))),
        }
    }

    /// Returns the exit status, or `None` if the hook had to be killed, and the end of its standard error.
    async fn supervise(&self, mut child: Child) -> (Option<ExitStatus>, Vec<u8>) {
        let (mut pipe, mut stderr) = (child.stderr.take(), Vec::new());
        let listening = async {
            read_tail(&mut pipe, &mut stderr).await;
            std::future::pending().await
        };
        let status = tokio::select! {
            status = timeout(self.timeout, child.wait()) => status.ok().and_then(Result::ok),
            never = listening => never,
        };
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        _ = timeout(PIPE_TIMEOUT, read_tail(&mut pipe, &mut stderr)).await;
        (status, stderr)
    }
}

async fn read_tail(pipe: &mut Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(pipe) = pipe else { return };
    let mut buffer = [0; KEPT_BYTES];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        kept.extend(&buffer[..read]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
}
