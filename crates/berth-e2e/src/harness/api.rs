//! A blocking JSON client, so that tests read as plain sequences of steps.

use std::{fs, sync::LazyLock};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};

use super::{objects::Object, wait::PATIENCE};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Where a server is, and how to log in to it.
#[derive(Clone, Default)]
pub struct Kubeconfig {
    pub server: String,
    pub certificate_file: Option<String>,
    pub token: Option<String>,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    pub fn plain_http(port: u16) -> Self {
        Self { server: format!("http://127.0.0.1:{port}"), ..Self::default() }
    }

    pub fn save(&self) -> NamedTempFile {
        save(&self.to_json().to_string())
    }

    fn to_json(&self) -> Value {
        let cluster = json!({"server": self.server, "certificate-authority": self.certificate_file});
        let context = json!({"cluster": "test", "user": "test", "namespace": self.namespace});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        })
    }
}

/// Writes a temporary file.
pub fn save(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
}

impl Api {
    pub fn new(kubeconfig: &Kubeconfig) -> Self {
        let kubeconfig = serde_json::from_value(kubeconfig.to_json()).unwrap();
        RUNTIME.block_on(async {
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            config.proxy_url = None;
            config.default_retry = false;
            config.root_cert.get_or_insert_default();
            Self { client: config.try_into().unwrap() }
        })
    }

    /// The status and body of the reply. The status is 0 where there was none.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        RUNTIME.block_on(self.exchange(method, path, body))
    }

    /// The asynchronous form of [`Self::send`], for many requests at once.
    pub async fn exchange(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let exchange = async {
            let reply = self.client.send(request.body(body.into())?).await?;
            let status = reply.status().as_u16();
            anyhow::Ok((status, String::from_utf8(reply.into_body().collect_bytes().await?.into())?))
        };
        let reply = async { tokio::time::timeout(PATIENCE, exchange).await? }.await;
        reply.unwrap_or_else(|error| (0, format!("{error:#}")))
    }

    /// Makes a call, and returns `None` for a 404. Any other failure fails the test.
    #[track_caller]
    pub fn try_call(&self, method: &str, path: &str, body: &Value) -> Option<Object> {
        match self.send(method, path, body) {
            (200..300, reply) => Some(Object(serde_json::from_str(&reply).unwrap())),
            (404, _) => None,
            (status, reply) => panic!("{method} {path}: {status} {reply}"),
        }
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Object {
        self.try_call(method, path, body).expect(path)
    }

    pub fn text(&self, path: &str) -> (u16, String) {
        self.send("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Object {
        self.call("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Object> {
        self.get(path).items("/items").cloned().map(Object).collect()
    }

    /// Creates an object of any kind, with its status.
    #[track_caller]
    pub fn create(&self, object: &Object) -> Object {
        let created = self.call("POST", &object.collection(), object);
        if object["status"].is_null() || object["kind"] == "Node" {
            return created;
        }
        self.call("PATCH", &format!("{}/status", created.path()), &json!({"status": object["status"]}))
    }

    /// Deletes an object at once, if it is there.
    pub fn remove(&self, path: &str) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        let left = self.try_call("DELETE", path, &options);
        if left.is_some_and(|left| left.items("/metadata/finalizers").next().is_some()) {
            self.try_call("PATCH", path, &json!({"metadata": {"finalizers": null}}));
        }
    }
}
