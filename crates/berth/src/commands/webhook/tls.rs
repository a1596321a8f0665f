//! The webhook's certificate: read from files that may change, or made here and published.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use berth_kube::Api;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{sync::watch, time::sleep};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::ca_bundle;
use crate::config::read_text;

/// How often the files, or the published bundle, are checked.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Identity {
    pub acceptor: TlsAcceptor,
    /// Whether the certificate is in the caBundle. A certificate from files is assumed to be.
    pub published: bool,
}

pub fn from_files(certificate: PathBuf, key: PathBuf) -> Result<watch::Receiver<Identity>> {
    let mut pair = Pair::read(&certificate, &key)?;
    let files = format!("{} and {}", certificate.display(), key.display());
    let acceptor = pair.acceptor().context(files.clone())?;
    let (sender, receiver) = watch::channel(Identity { acceptor, published: true });
    let mut reload = move || {
        let found = Pair::read(&certificate, &key)?;
        if found != pair {
            let acceptor = found.acceptor().context(files.clone())?;
            sender.send_modify(|identity| identity.acceptor = acceptor);
            pair = found;
            info!("reloaded the certificate");
        }
        Ok(())
    };
    tokio::spawn(async move {
        let mut last_error = None;
        loop {
            sleep(INTERVAL).await;
            warn_once(reload(), &mut last_error, "keeping the old certificate");
        }
    });
    Ok(receiver)
}

/// Makes a certificate and keeps it in the caBundle. It is never renewed, since its key ends with this process.
pub async fn self_signed(
    names: &[String],
    api: Api,
    configuration: String,
) -> Result<watch::Receiver<Identity>> {
    for name in names {
        ensure!(
            ServerName::try_from(name.as_str()).is_ok(),
            "--dns-name {name:?} is no DNS name or IP address"
        );
    }
    let made = rcgen::generate_simple_self_signed(names)?;
    let pair = Pair { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() };
    let (sender, receiver) = watch::channel(Identity { acceptor: pair.acceptor()?, published: false });
    let subject = format!("MutatingWebhookConfiguration {configuration:?}");

    // Only a denial is final. The configuration is often applied after the Deployment.
    let mut outcome = ca_bundle::publish(&api, &configuration, &pair.certificate).await;
    ensure!(outcome != Err(ca_bundle::Error::Denied), "{subject}: {}", ca_bundle::Error::Denied);
    tokio::spawn(async move {
        let mut last_error = None;
        loop {
            sender.send_modify(|identity| identity.published |= outcome.is_ok());
            if outcome == Ok(true) {
                info!(configuration, "published the certificate");
            }
            if outcome != Err(ca_bundle::Error::Conflict) {
                let result = outcome.map(drop).context(subject.clone());
                warn_once(result, &mut last_error, "cannot publish the certificate");
            }
            sleep(INTERVAL).await;
            outcome = ca_bundle::publish(&api, &configuration, &pair.certificate).await;
        }
    });
    Ok(receiver)
}

/// A certificate chain and its key, as PEM.
#[derive(PartialEq)]
struct Pair {
    certificate: String,
    key: String,
}

impl Pair {
    fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| {
            let text = read_text(path).with_context(|| path.display().to_string())?;
            anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
        };
        Ok(Self { certificate: read(certificate)?, key: read(key)? })
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect();
        let chain =
            chain.ok().filter(|chain| !chain.is_empty()).context("the certificate is not complete PEM")?;
        // The parser's message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| anyhow!("the key is not complete, unencrypted PEM"))?;
        #[allow(
            deprecated,
            reason = "kube uses ring, and a second provider would only add post-quantum keys"
        )]
        let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("the certificate and the key are not a pair")?;
        Ok(Arc::new(config).into())
    }
}

/// Logs a failure once, however often it repeats.
fn warn_once(result: Result<()>, last_error: &mut Option<String>, consequence: &str) {
    let error = result.err().map(|error| format!("{error:#}"));
    if error.is_some() && error != *last_error {
        warn!(error, "{consequence}");
    }
    *last_error = error;
}
