//! The operator's own program, run with no shell.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use berth_objects::raw;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use super::Fault;
use crate::{
    machine::{Ending, Request},
    record::Call,
};

/// The end of its standard error, which is where the cause is.
const KEPT_BYTES: usize = 4096;
/// A process that the hook has left running may keep the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(200);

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
        node: Option<&Value>,
        selector: &str,
    ) -> Result<(), Fault> {
        let (verb, argument) = match &request.call {
            Call::Resize => ("resize", request.size.to_string()),
            Call::Remove(node) => ("remove", node.clone()),
            Call::Reimage(node) => ("reimage", node.clone()),
        };
        let fault = |ending, what: String| Fault {
            ending,
            message: format!("{} {verb} {argument} {what}", self.program.display()),
        };
        let node = node.unwrap_or(&Value::Null);
        let mut command = Command::new(&self.program);
        command.args([verb, &argument]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        command.env("BERTH_SELECTOR", selector).env("BERTH_NODE", raw::name(node));
        command.env("BERTH_PROVIDER_ID", raw::text(&node["spec"]["providerID"]));
        // A group of its own: Ctrl-C does not cut it short, and a timeout ends all that it has started.
        let child = command.process_group(0).spawn();
        let child =
            child.map_err(|error| fault(Ending::Refused, format!("could not be started: {error}")))?;

        let (status, stderr) = self.supervise(child).await;
        let said =
            String::from_utf8_lossy(&stderr).lines().map(str::trim_end).collect::<Vec<_>>().join(" | ");
        let said = if said.is_empty() { said } else { format!(": {said}") };
        match status {
            Some(status) if status.success() => Ok(()),
            Some(status) if status.code().is_some() => {
                Err(fault(Ending::Refused, format!("failed ({status}){said}")))
            }
            Some(status) => Err(fault(Ending::Unknown, format!("was ended ({status}){said}"))),
            None => Err(fault(Ending::Unknown, format!("did not end within --hook-timeout{said}"))),
        }
    }

    /// The status is `None` if it had to be killed.
    async fn supervise(&self, mut child: Child) -> (Option<ExitStatus>, Vec<u8>) {
        let (mut pipe, mut stderr) = (child.stderr.take(), Vec::new());
        let listening = async {
            keep_the_end(&mut pipe, &mut stderr).await;
            std::future::pending().await
        };
        let status = tokio::select! {
            status = timeout(self.timeout, child.wait()) => status.ok().and_then(Result::ok),
            never = listening => never,
        };
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(group, Signal::KILL);
        }
        _ = timeout(LAST_WORDS, keep_the_end(&mut pipe, &mut stderr)).await;
        (status, stderr)
    }
}

async fn keep_the_end(pipe: &mut Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(pipe) = pipe else { return };
    let mut buffer = [0; KEPT_BYTES];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        kept.extend(&buffer[..read]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
}
