//! Finds the cluster as kubectl does, and says what to do when that fails.

use std::path::Path;

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{PATIENCE, describe, election::Mandate, transport::WhileLeading};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no cluster is configured: pass --kubeconfig, set KUBECONFIG, or run berth in a pod with a \
         service account (`berth simulate` needs no cluster)"
    )]
    NoCluster,
    #[error("cannot use the kubeconfig: {0}; check --kubeconfig, --context and KUBECONFIG")]
    Kubeconfig(String),
    #[error(
        "cannot reach the API server at {server}: {cause}; check that it is up and that the kubeconfig names it"
    )]
    Unreachable { server: String, cause: String },
    #[error(
        "the API server at {0} does not accept these credentials; renew them, or choose another --context"
    )]
    Unauthorized(String),
}

/// A server that has answered.
pub struct Connection {
    pub client: Client,
    config: Config,
}

impl Connection {
    /// A second client, which sends nothing at a moment when the mandate gives no lead.
    pub fn client_for(&self, mandate: Mandate) -> Result<Client, Error> {
        let builder = ClientBuilder::try_from((self.config.clone(), WhileLeading(mandate)));
        builder.map(ClientBuilder::build).map_err(|error| Error::Kubeconfig(describe(&error)))
    }
}

pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Connection, Error> {
    let mut config = config(kubeconfig, context).await?;
    // The engine decides what is tried again. A hidden retry would hold a stale decision for minutes.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
    let server = config.cluster_url.to_string();
    let client = Client::try_from(config.clone()).map_err(|error| Error::Kubeconfig(describe(&error)))?;
    match tokio::time::timeout(PATIENCE, client.apiserver_version()).await {
        Ok(Ok(_)) => Ok(Connection { client, config }),
        Ok(Err(kube::Error::Api(status))) if status.code == 401 => Err(Error::Unauthorized(server)),
        Ok(Err(error)) => Err(Error::Unreachable { server, cause: describe(&error) }),
        Err(_) => Err(Error::Unreachable { server, cause: format!("no answer in {PATIENCE:?}") }),
    }
}

async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config, Error> {
    let named = context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let at_home = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    let file = match kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None if named || at_home => Kubeconfig::read(),
        None => return Config::incluster().map_err(|_| Error::NoCluster),
    };
    // The parser's message quotes the file, which holds credentials, so only its first line is kept.
    let unusable = |error| Error::Kubeconfig(describe(&error).lines().next().unwrap_or_default().to_owned());
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    Config::from_custom_kubeconfig(file.map_err(unusable)?, &options).await.map_err(unusable)
}
