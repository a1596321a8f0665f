//! Finds the cluster as kubectl does, and says what to do when that fails.

use std::path::Path;

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::IgnoredAny;

use crate::{
    api::{self, Api, describe},
    election::Leadership,
    transport,
};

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
    /// A second client, which sends nothing at a moment when this process does not lead.
    pub fn while_leading(&self, leadership: Leadership) -> Result<Api, Error> {
        client(&self.config, Some(leadership)).map(Api::new)
    }
}

pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Connection, Error> {
    let mut config = config(kubeconfig, context).await?;
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
    let server = config.cluster_url.to_string();
    let client = client(&config, None)?;
    match Api::new(client.clone()).read("/version").await.and_then(|reply| api::parse(&reply)) {
        Ok(IgnoredAny) => Ok(Connection { client, config }),
        Err(error) if error.code() == Some(401) => Err(Error::Unauthorized(server)),
        Err(error) => Err(Error::Unreachable { server, cause: error.to_string() }),
    }
}

fn client(config: &Config, leadership: Option<Leadership>) -> Result<Client, Error> {
    transport::client(config, leadership).map_err(|error| Error::Kubeconfig(describe(&*error)))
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
