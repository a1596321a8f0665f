//! `berth webhook` as a child process, and the objects that register a webhook with the API server.

#![allow(deprecated, reason = "these builders choose the same provider as kube does")]

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;

use super::{
    api::{Kubeconfig, RUNTIME, save},
    binary::berth_binary,
    objects::Object,
    process::{Process, free_port},
    wait::{PATIENCE, eventually},
};

/// A certificate for loopback, and its key.
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

impl KeyPair {
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }
}

#[must_use = "the webhook is killed when this is dropped"]
pub struct Webhook {
    pub process: Process,
    pub port: u16,
    files: Vec<NamedTempFile>,
}

impl Webhook {
    pub fn with_files(pair: &KeyPair, flags: &[&str]) -> Self {
        Self::spawn(flags, [("--tls-cert", save(&pair.certificate)), ("--tls-key", save(&pair.key))])
    }

    pub fn self_signed(kubeconfig: &Kubeconfig) -> Self {
        Self::spawn(
            &["--webhook-configuration=berth", "--dns-name=127.0.0.1"],
            [("--kubeconfig", kubeconfig.save())],
        )
    }

    fn spawn<const N: usize>(flags: &[&str], files: [(&str, NamedTempFile); N]) -> Self {
        let port = free_port();
        let mut command = Command::new(berth_binary());
        command.args(["webhook", "--listen", &format!("127.0.0.1:{port}")]).args(flags);
        for (flag, file) in &files {
            command.arg(flag).arg(file.path());
        }
        Self { process: Process::start(&mut command), port, files: files.map(|(_, file)| file).into() }
    }

    #[track_caller]
    pub fn logs(&mut self, text: &str) {
        eventually(&format!("the webhook logs {text:?}"), || {
            self.process.assert_running();
            self.process.log().contains(text)
        });
    }

    pub fn write_certificate(&self, text: &str) {
        fs::write(&self.files[0], text).unwrap();
    }

    pub fn write_key(&self, text: &str) {
        fs::write(&self.files[1], text).unwrap();
    }

    /// Whether the webhook is ready, for a client that trusts only these certificates.
    pub fn is_ready_for(&self, bundle: &str) -> bool {
        self.status(bundle, "GET /readyz HTTP/1.1\r\n\r\n") == Some(200)
    }

    /// Sends raw HTTP, and returns the connection.
    pub fn send(&self, bundle: &str, request: &str) -> Option<impl Read + Write + use<>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let client = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(client, TcpStream::connect(("127.0.0.1", self.port)).ok()?);
        stream.sock.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).ok()?;
        Some(stream)
    }

    /// Sends raw HTTP, and returns the status of the reply.
    pub fn status(&self, bundle: &str, request: &str) -> Option<u16> {
        let mut start = [0; "HTTP/1.1 200".len()];
        self.send(bundle, request)?.read_exact(&mut start).ok()?;
        String::from_utf8_lossy(&start).split_once(' ')?.1.parse().ok()
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.process.report_log();
    }
}

/// The configuration that berth ships with, pointed at loopback.
pub fn webhook_configuration(port: u16, bundle: &str) -> Object {
    let shipped = crate::repo_file!("manifests/webhook/base/configuration.yaml");
    let mut configuration: Value = serde_saphyr::from_str(shipped).unwrap();
    let client = &mut configuration["webhooks"][0]["clientConfig"];
    let url = format!("https://127.0.0.1:{port}{}", client["service"]["path"].as_str().unwrap());
    *client = json!({"url": url, "caBundle": ByteString(bundle.into())});
    Object(configuration)
}

/// Serves a webhook that answers everything with this JSON patch, until the tasks are dropped.
/// The API server calls it after berth's.
pub fn patching_webhook(patch: &Value) -> (JoinSet<()>, Object) {
    let KeyPair { certificate, key } = KeyPair::generate();
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut configuration = webhook_configuration(listener.local_addr().unwrap().port(), &certificate);
    configuration.0["webhooks"][0]["reinvocationPolicy"] = json!("Never");

    let patch = ByteString(patch.to_string().into());
    let serve = async move {
        let answer = |request: Request<Incoming>| async {
            let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
            let uid = review["request"]["uid"].take();
            review["response"] =
                json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
            let reply = Response::builder().header("content-type", "application/json");
            anyhow::Ok(reply.body(review.to_string())?)
        };
        while let Ok((stream, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(stream).await else { continue };
            let mut server = http1::Builder::new();
            let _ = server.keep_alive(false).serve_connection(TokioIo::new(stream), service_fn(answer)).await;
        }
    };
    let mut tasks = JoinSet::new();
    tasks.spawn_on(serve, RUNTIME.handle());
    (tasks, configuration.meta("name", json!("later")))
}
