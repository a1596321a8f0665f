//! An API server that is down or overloaded gives exit status 3, so that a Job or a script can try again.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    process::Command,
};

use serde_json::json;

const CYCLES: [&str; 3] =
    ["cycle -l pool=a --cluster-api", "cycle -l pool=a --plan", "cycle -l pool=a --abort"];
const OTHERS: [&str; 7] = [
    "run --listen 127.0.0.1:0",
    "run --listen 127.0.0.1:0 --shadow",
    "gateway --listen 127.0.0.1:0 --proxy-listen 127.0.0.1:0",
    "explain web",
    "simulate --cluster --check",
    "snapshot",
    "scale web",
];
const WEBHOOK: &str = "webhook --listen 127.0.0.1:0 --webhook-configuration berth --dns-name localhost";

/// A server that answers `/version` with one status, and every other request with another.
fn server(version_status: u16, other_status: u16) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let fields = "major minor gitVersion gitCommit gitTreeState buildDate goVersion compiler platform";
    let version: serde_json::Value = fields.split(' ').map(|field| (field, "1")).collect();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let is_version = lines.next().is_some_and(|line| line.contains("/version"));
            lines.find(String::is_empty);
            let status = if is_version { version_status } else { other_status };
            let body = if status == 200 { version.to_string() } else { "no".into() };
            let length = body.len();
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            );
            // Closing with an unread request body would reset the connection.
            _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    address
}

/// Checks the exit status of a command that is pointed at the server, and returns its standard error.
#[track_caller]
fn assert_exit(command: &str, server: SocketAddr, status: i32) -> String {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{server}")}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output =
        berth.env_clear().args(command.split(' ')).arg("--kubeconfig").arg(file.path()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command}: {stderr}");
    stderr
}

fn every_command() -> impl Iterator<Item = &'static str> {
    CYCLES.into_iter().chain(OTHERS).chain([WEBHOOK])
}

#[test]
fn an_unreachable_server_is_named_and_is_not_bad_usage() {
    // The local end of a connection keeps its port from other tests, and accepts nothing on it.
    let connection = std::net::TcpStream::connect(server(200, 200)).unwrap();
    let closed = connection.local_addr().unwrap();
    for command in every_command() {
        assert!(assert_exit(command, closed, 3).contains(&closed.to_string()), "{command}");
    }
}

#[test]
fn an_overloaded_server_is_not_bad_usage() {
    for status in [429, 503] {
        let server = server(status, status);
        for command in every_command() {
            assert_exit(command, server, 3);
        }
    }
}

#[test]
fn rejected_credentials_are_bad_usage() {
    let server = server(401, 401);
    for command in every_command() {
        assert_exit(command, server, 2);
    }
}
