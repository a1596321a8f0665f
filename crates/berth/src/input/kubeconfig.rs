//! The flags that choose a cluster.

use std::path::PathBuf;

use berth_kube::{
    Client,
    connect::{self, Connection},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// [default: $KUBECONFIG, else ~/.kube/config, else the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Flags {
    pub async fn connect(&self) -> Result<Client, connect::Error> {
        Ok(self.connection().await?.client)
    }

    pub async fn connection(&self) -> Result<Connection, connect::Error> {
        connect::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}
