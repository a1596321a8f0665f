//! The reverse proxy: [`server`] takes connections, [`forward`] sees a request through, and [`upstream`]
//! keeps the connections to a pod.

mod activity;
mod body;
mod forward;
mod headers;
mod server;
mod threads;
mod upstream;

use std::sync::Arc;

use http::StatusCode;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

pub(crate) use self::upstream::Endpoint;
pub use self::{server::serve, threads::Threads};
use crate::{hosts, workload::Workload};

/// By host. The control loop writes them.
#[derive(Default)]
pub struct Routes(pub(crate) RwLock<FxHashMap<String, Arc<Workload>>>);

impl Routes {
    fn find(&self, host: &str) -> Option<Arc<Workload>> {
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return self.find(&host.to_ascii_lowercase());
        }
        let routes = self.0.read();
        hosts::names(host).find_map(|name| routes.get(name)).cloned()
    }
}

/// An answer of the gateway's own. It repeats nothing that the client has sent.
pub(crate) struct Refusal(StatusCode, &'static str);

impl Refusal {
    const BAD_HOST: Self = Self(StatusCode::BAD_REQUEST, "expected one valid Host\n");
    const UNKNOWN_HOST: Self = Self(StatusCode::NOT_FOUND, "no Deployment is served by this host name\n");
    const NO_TUNNELS: Self = Self(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served\n");
    const HEAD_TOO_LARGE: Self =
        Self(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too large\n");
    const UPSTREAM_FAILED: Self = Self(StatusCode::BAD_GATEWAY, "the replica has failed to answer\n");
    pub const QUEUE_IS_FULL: Self = Self(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting\n");
    pub const TURNED_AWAY: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "this gateway does not lead, or the Deployment has gone\n");
    pub const MISCONFIGURED: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "the Deployment's annotations are not valid; see its events\n");
    const TIMED_OUT: Self = Self(StatusCode::GATEWAY_TIMEOUT, "no replica has answered in time\n");
}
