//! kubectl's conventions: running as a plugin, flags before the subcommand, and shell completion.

use std::{ffi::OsString, path::Path};

use clap_complete::Shell;

use crate::{exit::Exit, output::terminal};

const PLUGIN: &str = "kubectl-berth";
/// kubectl takes these before the subcommand too.
const LEADING_FLAGS: [&str; 4] = ["--kubeconfig", "--context", "--namespace", "-n"];

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(berth completion bash)")]
pub struct Completion {
    shell: Shell,
}

pub fn print_completion(
    Completion { shell }: Completion,
    mut command: clap::Command,
) -> anyhow::Result<Exit> {
    // The script is buffered, because the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "berth", &mut script);
    terminal::print(|out| out.write_all(&script))?;
    Ok(Exit::Success)
}

/// The command as the user types it, for usage messages.
pub fn name(arguments: &[OsString]) -> &'static str {
    let program = arguments.first().and_then(|path| Path::new(path).file_stem());
    if program.is_some_and(|program| program == PLUGIN) { "kubectl berth" } else { "berth" }
}

/// Turns `berth -n web explain POD` into `berth explain -n web POD`.
pub fn subcommand_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut subcommand = 1;
    while let Some(argument) = arguments.get(subcommand).and_then(|argument| argument.to_str())
        && let Some(flag) = LEADING_FLAGS.iter().find(|&flag| argument.starts_with(flag))
    {
        subcommand += if argument == *flag { 2 } else { 1 };
    }
    if let Some(leading) = arguments.get_mut(1..=subcommand) {
        leading.rotate_right(1);
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reordered(line: &str) -> OsString {
        subcommand_first(line.split(' ').map(OsString::from).collect()).join(" ".as_ref())
    }

    #[test]
    fn kubectls_flags_may_come_before_the_subcommand() {
        assert_eq!(reordered("berth -n web --context=a explain p"), "berth explain -n web --context=a p");
        assert_eq!(reordered("berth -nweb explain p"), "berth explain -nweb p");
        for unchanged in ["berth", "berth -n", "berth -n web", "berth --help run", "berth explain -n web p"] {
            assert_eq!(reordered(unchanged), unchanged);
        }
    }
}
