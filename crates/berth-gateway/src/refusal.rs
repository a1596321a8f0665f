//! The responses that the gateway gives by itself. None repeats anything that the client has sent.

use http::StatusCode;

pub struct Refusal(pub StatusCode, pub &'static str);

impl Refusal {
    pub const BAD_HOST: Self = Self(StatusCode::BAD_REQUEST, "expected one valid Host\n");
    pub const UNKNOWN_HOST: Self = Self(StatusCode::NOT_FOUND, "no Deployment is served by this host name\n");
    pub const NO_TUNNELS: Self = Self(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served\n");
    pub const HEAD_TOO_LARGE: Self =
        Self(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too large\n");
    pub const BROKEN_BODY: Self = Self(StatusCode::BAD_REQUEST, "the body is incomplete\n");
    pub const UPSTREAM_FAILED: Self = Self(StatusCode::BAD_GATEWAY, "the replica has failed to answer\n");
    pub const QUEUE_IS_FULL: Self = Self(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting\n");
    pub const REJECTED_FROM_QUEUE: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "no gateway leads, or the Deployment has gone\n");
    pub const MISCONFIGURED: Self =
        Self(StatusCode::SERVICE_UNAVAILABLE, "the Deployment's annotations are not valid; see its events\n");
    pub const TIMED_OUT: Self = Self(StatusCode::GATEWAY_TIMEOUT, "no replica has answered in time\n");
}
