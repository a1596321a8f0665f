//! The habits that every subcommand shares.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::Command;

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests/examples/gpu-cluster.yaml");

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-berth");
    std::os::unix::fs::symlink(BERTH, &plugin).unwrap();

    assert!(
        stdout(Command::new(&plugin).args(["simulate", "--help"])).contains("Usage: kubectl berth simulate")
    );
    let [direct, plugged] = [BERTH.as_ref(), plugin.as_path()]
        .map(|program| stdout(Command::new(program).args(["simulate", EXAMPLE])));
    assert_eq!(direct, plugged);
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(stdout(Command::new(BERTH).args(["completion", shell])).contains("shadow"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for args in [
        &["completion", "bash"][..],
        &["simulate", EXAMPLE],
        &["requests", EXAMPLE, "-o", "json"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = Command::new(BERTH).args(args).stdout(writer).output().unwrap();
        let open = Command::new(BERTH).args(args).output().unwrap();
        assert_eq!((closed.status, closed.stderr), (open.status, open.stderr), "{args:?}");
    }
}

#[test]
fn a_missing_configuration_file_is_named_once() {
    let arguments = "cycle -l pool=a --plan --config absent.yaml --kubeconfig absent-kubeconfig";
    let output = Command::new(BERTH).args(arguments.split(' ')).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("absent.yaml").count(), 1);
}
