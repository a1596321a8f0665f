//! `berth webhook`: the request rules at admission.

mod ca_bundle;
mod review;
mod routes;
mod tls;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use berth_kube::Api;
use tokio::sync::watch;

pub use self::review::Reviewer;
use self::{routes::Routes, tls::Identity};
use crate::{config, exit::Exit, input::kubeconfig, output::logging, server::http};

/// This also closes idle connections, so it is longer than the API server's own 90 seconds. The API server
/// does not repeat a request that it sent just as the webhook closed the connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);

/// Apply Autopilot's request rules to pods as they are created
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("certificate").required(true).args(["tls_cert", "webhook_configuration"]),
    after_help = "Examples:\n  berth webhook --tls-cert tls.crt --tls-key tls.key\n  \
                  berth webhook --webhook-configuration berth --dns-name berth-webhook.berth-system.svc"
)]
pub struct Args {
    /// Where to serve /mutate, /livez and /readyz, as HTTPS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10262")]
    listen: SocketAddr,
    /// A PEM certificate chain, read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", conflicts_with = "webhook_configuration")]
    tls_key: Option<PathBuf>,
    /// Make a certificate, and keep it in the caBundle of this MutatingWebhookConfiguration
    #[arg(long, value_name = "NAME", requires = "dns_name")]
    webhook_configuration: Option<String>,
    /// A name or IP address by which the API server calls the webhook; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert")]
    dns_name: Vec<String>,
    #[command(flatten)]
    cluster: kubeconfig::Flags,
    /// The configuration file of `berth run`; flags override it [default: rules for berth-autopilot]
    #[arg(long, value_name = "FILE", help_heading = "Rules")]
    config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Rules")]
    rules: config::RulesFlags,
    #[command(flatten)]
    logging: logging::Flags,
}

pub fn run(args: Args) -> Result<Exit> {
    let mut config = config::read_or_default(args.config.as_deref())?;
    args.rules.apply(config.profiles.iter_mut().filter_map(|profile| profile.request_rules.as_mut()))?;
    let reviewer = Reviewer::new(&config)?;
    args.logging.install();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(&args, reviewer))?;
    Ok(Exit::Success)
}

async fn serve(args: &Args, reviewer: Reviewer) -> Result<()> {
    let mut stop = std::pin::pin!(http::stop_signal()?);
    let listener = http::listen(args.listen).await?;
    let identity = tokio::select! {
        identity = identity(args) => identity?,
        () = &mut stop => return Ok(()),
    };
    let (version, profiles) = (env!("CARGO_PKG_VERSION"), reviewer.scheduler_names().join(","));
    tracing::info!(version, profiles, listen = %listener.local_addr()?, "starting");
    let handshake = |stream| identity.borrow().acceptor.accept(stream);
    let routes = Arc::new(Routes::new(reviewer, identity.clone()));
    http::serve(listener, handshake, move |request| routes.clone().answer(request), HEADER_TIMEOUT, stop)
        .await;
    Ok(())
}

async fn identity(args: &Args) -> Result<watch::Receiver<Identity>> {
    match (&args.tls_cert, &args.tls_key, &args.webhook_configuration) {
        (Some(certificate), Some(key), _) => tls::from_files(certificate.clone(), key.clone()),
        (.., Some(name)) => {
            tls::self_signed(&args.dns_name, Api::new(args.cluster.connect().await?), name.clone()).await
        }
        _ => anyhow::bail!("pass --tls-cert and --tls-key, or --webhook-configuration and --dns-name"),
    }
}
