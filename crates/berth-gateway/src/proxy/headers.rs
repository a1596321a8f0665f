//! What a proxy must change in the heads that pass through it (RFC 9110, section 7.6).

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri, Version,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, Entry, FORWARDED, HOST, PROXY_AUTHENTICATE,
        PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE, VIA,
    },
    uri::PathAndQuery,
};
use hyper::body::Body;

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// A client's address, ready for its headers.
pub struct Peer {
    address: IpAddr,
    value: HeaderValue,
}

impl Peer {
    pub fn new(address: IpAddr) -> Self {
        let address = address.to_canonical();
        Self { address, value: address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown")) }
    }
}

/// Roughly the number of bytes in the request's target and headers.
pub fn size<B>(request: &Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

/// The authority in the request's target, or else its `Host`. Two `Host` headers are refused, because a replica
/// might read the one that the gateway did not.
pub fn host<B>(request: &Request<B>) -> Option<HeaderValue> {
    if let Some(authority) = request.uri().authority() {
        return authority.as_str().try_into().ok();
    }
    let mut hosts = request.headers().get_all(HOST).iter();
    let (first, second) = (hosts.next(), hosts.next());
    if second.is_none() { first.cloned() } else { None }
}

/// The protocol that the client asks to switch to. An upgrade to h2c is ignored, because the requests
/// inside it would not be counted.
pub fn upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let (headers, protocol) = (request.headers(), request.headers().get(UPGRADE)?);
    let is_asked = request.version() == Version::HTTP_11 && lists(headers, &CONNECTION, "upgrade");
    (is_asked && !lists(headers, &UPGRADE, "h2c")).then(|| protocol.clone())
}

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let is_grpc = |form: &HeaderValue| {
        form.as_bytes().strip_prefix(b"application/grpc").is_some_and(|rest| !rest.starts_with(b"-web"))
    };
    request.version() == Version::HTTP_2 && request.headers().get(CONTENT_TYPE).is_some_and(is_grpc)
}

/// Makes the changes to a request's headers that do not depend on the replica's protocol.
pub fn forward<B>(request: &mut Request<B>, host: &HeaderValue, peer: &Peer, upgrade: Option<HeaderValue>) {
    let via = match request.version() {
        Version::HTTP_2 => "2 berth",
        Version::HTTP_11 => "1.1 berth",
        _ => "1.0 berth",
    };
    let headers = request.headers_mut();
    let takes_trailers = lists(headers, &TE, "trailers");
    strip_hop_by_hop(headers);
    // hyper sends `100 Continue` itself when the body is first read.
    headers.remove(EXPECT);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        ask_to_upgrade(headers, protocol);
    }
    headers.append(VIA, HeaderValue::from_static(via));
    headers.entry(&FORWARDED_HOST).or_insert_with(|| host.clone());
    headers.entry(&FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    headers.append(&FORWARDED_FOR, peer.value.clone());
    join(headers, &FORWARDED_FOR, b", ");
    if headers.contains_key(FORWARDED) {
        let element = match peer.address {
            IpAddr::V4(address) => format!("for={address}"),
            IpAddr::V6(address) => format!("for=\"[{address}]\""),
        };
        if let Ok(element) = element.try_into() {
            headers.append(FORWARDED, element);
        }
        join(headers, &FORWARDED, b", ");
    }
}

pub fn to_http1(request: &mut Request<impl Body>, host: &HeaderValue) {
    if request.uri().authority().is_some() {
        *request.uri_mut() = path(request.uri()).into();
        join(request.headers_mut(), &COOKIE, b"; ");
    }
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().insert(HOST, host.clone());
    if request.headers().contains_key(TE) {
        request.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("te"));
    }
    // Left to itself, hyper drops the body of a GET whose length it does not know.
    if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

/// Returns `None` if the host is not a valid authority.
pub fn to_http2<B>(request: &mut Request<B>, host: &HeaderValue) -> Option<()> {
    let target = Uri::builder().scheme("http").authority(host.as_bytes()).path_and_query(path(request.uri()));
    *request.uri_mut() = target.build().ok()?;
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(HOST);
    Some(())
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    // Most heads have none of them, and one pass over a few names is cheaper than eight look-ups.
    let mut found: Vec<_> = headers.keys().filter(|name| HOP_BY_HOP.contains(name)).cloned().collect();
    if found.contains(&TRANSFER_ENCODING) {
        found.push(CONTENT_LENGTH);
    }
    if found.contains(&CONNECTION) {
        let named = tokens(headers, &CONNECTION).filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
        found.extend(named.filter_map(|token| HeaderName::from_bytes(token).ok()));
    }
    for name in found {
        headers.remove(name);
    }
}

pub fn ask_to_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

fn path(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"))
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    lines.flat_map(|line| line.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

/// Joins a header's lines into one.
fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    if let Entry::Occupied(mut lines) = headers.entry(name)
        && lines.iter().nth(1).is_some()
        && let Ok(joined) =
            lines.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator).try_into()
    {
        lines.insert(joined);
    }
}
