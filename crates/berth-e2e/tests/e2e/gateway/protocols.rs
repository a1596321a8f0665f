//! What passes through the proxy, and for how long a request counts.

use futures::channel::mpsc;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    HeaderMap, Request, Response,
    body::{Bytes, Frame, Incoming},
    client::conn::http2,
};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::site::*;
use crate::harness::*;

tests![requests_and_replies_pass_unchanged, a_request_holds_its_slot_until_it_ends_or_its_client_leaves];

fn requests_and_replies_pass_unchanged() {
    let site = Site::new();
    site.fixed("web", 1, json!({}));
    site.fixed("modern", 1, json!({"berth.dev/protocol": "h2c"}));
    let gateway = site.gateway(json!({}));
    one_connection_carries_every_kind_of_request(&gateway);
    only_hop_by_hop_and_forwarding_headers_change(&gateway);
    each_side_speaks_its_own_version(&gateway);
    a_two_way_stream_ends_in_trailers(&gateway);
    gateway.reports("web", "concurrency", 0);
}

/// A stray or missing byte in one reply would spoil the next.
fn one_connection_carries_every_kind_of_request(gateway: &Gateway) {
    let mut client = gateway.connect();
    let page = client.send("GET /a%2Fb/../c?d=e%20f", WEB, &[]).reply().body;
    assert_eq!(page.lines().next(), Some("/a%2Fb/../c?d=e%20f"));
    let head = client.send("HEAD /work", WEB, &[]).head();
    assert_eq!((head.status, head.header("content-length")), (200, Some("4")));
    let empty = client.send("DELETE /empty", WEB, &[]).head();
    assert_eq!((empty.status, empty.header("transfer-encoding")), (204, None));
    let large: String = (0..1_000_000).map(|number| format!("{number:07} ")).collect();
    assert!(client.post("/upload", WEB, &large).body == large);
    client.send("POST /upload", WEB, &["transfer-encoding: chunked"]).write("2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
    assert_eq!(client.reply().body, "abc");
    client.send("PUT /upload", WEB, &["expect: 100-continue", "content-length: 3"]);
    assert_eq!(client.head().status, 100);
    assert_eq!(client.write("abc").reply().body, "abc");
}

fn only_hop_by_hop_and_forwarding_headers_change(gateway: &Gateway) {
    let received = |headers: &[&str]| {
        let reply = gateway.connect().send("GET /", "web.default:80", headers).reply();
        assert_eq!((reply.header("x-private"), reply.header("keep-alive")), (None, None));
        let mut lines: Vec<_> = reply.body.lines().skip(1).map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let hop_by_hop = [
        "connection: keep-alive, X-Hop",
        "x-hop: 1",
        "keep-alive: timeout=5",
        "proxy-authorization: x",
        "te: gzip",
    ];
    let added = [
        "host: web.default:80",
        "via: 1.1 berth",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: web.default:80",
        "x-forwarded-proto: http",
    ];
    assert_eq!(received(&hop_by_hop), added);

    let kept = ["x-forwarded-host: shop.example", "x-forwarded-proto: https", "x-tag: 1", "x-tag: 2"];
    let sent = [&["x-forwarded-for: 192.0.2.1", "x-forwarded-for: 192.0.2.2"], &kept[..]].concat();
    let chain =
        ["host: web.default:80", "via: 1.1 berth", "x-forwarded-for: 192.0.2.1, 192.0.2.2, 127.0.0.1"];
    assert_eq!(received(&sent), [&chain[..], &kept].concat());
}

fn each_side_speaks_its_own_version(gateway: &Gateway) {
    for (host, version) in [(WEB, "HTTP/1.1"), ("modern.default", "HTTP/2.0")] {
        assert_eq!(gateway.get(host, "/work").header("x-version"), Some(version));
        let (sender, response) = post_over_h2c(gateway, &format!("http://{host}/echo"), "text/plain");
        assert_eq!(response.headers()["x-version"], version);
        sender.unbounded_send(Ok(Frame::data("hello".into()))).unwrap();
        drop(sender);
        assert_eq!(patiently(response.collect()).unwrap().to_bytes(), "hello");
    }
}

fn a_two_way_stream_ends_in_trailers(gateway: &Gateway) {
    let (sender, mut response) = post_over_h2c(gateway, "http://web.default/echo", "application/grpc");
    assert_eq!(response.headers()["x-version"], "HTTP/2.0");
    let mut exchange = |frame| {
        sender.unbounded_send(Ok(frame)).unwrap();
        patiently(response.frame()).unwrap().unwrap()
    };
    for message in ["ping", "pong"] {
        assert_eq!(exchange(Frame::data(message.into())).into_data().unwrap(), message);
    }
    gateway.reports("web", "concurrency", 1);
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 5.into())]);
    assert_eq!(exchange(Frame::trailers(trailers.clone())).into_trailers().unwrap(), trailers);
}

type Frames = mpsc::UnboundedSender<Result<Frame<Bytes>, hyper::Error>>;

/// Starts a POST whose body is still to be sent.
fn post_over_h2c(gateway: &Gateway, url: &str, content_type: &str) -> (Frames, Response<Incoming>) {
    let (sender, frames) = mpsc::unbounded();
    let request = Request::post(url).header("content-type", content_type).header("te", "trailers");
    let response = patiently(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        let (mut client, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        client.send_request(request.body(StreamBody::new(frames)).unwrap()).await.unwrap()
    });
    assert_eq!(response.status(), 200);
    (sender, response)
}

#[track_caller]
pub fn patiently<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }).unwrap()
}

fn a_request_holds_its_slot_until_it_ends_or_its_client_leaves() {
    let site = Site::new();
    site.fixed("web", 1, json!({HARD_LIMIT: "1"}));
    let gateway = site.gateway(json!({}));
    let pod = site.running("web", 1).remove(0);
    let queue = |path| {
        let client = gateway.begin(WEB, path);
        gateway.reports("web", "queue_length", 1);
        client
    };

    let mut stream = gateway.begin(WEB, "/stream");
    stream.until("first");
    drop(queue("/abandoned"));
    gateway.reports("web", "queue_length", 0);
    let mut next = queue("/");
    site.backends().let_go(1);
    stream.until("last\r\n0\r\n\r\n");
    assert_eq!(next.reply().status, 200);
    assert!(site.backends().arrivals("/abandoned").is_empty());

    let mut socket = gateway.connect();
    let upgrade = ["connection: keep-alive, Upgrade", "upgrade: websocket", "sec-websocket-key: key"];
    let switched = socket.send("GET /socket", WEB, &upgrade).head();
    let headers = ["upgrade", "sec-websocket-accept"].map(|name| switched.header(name));
    assert_eq!((switched.status, headers), (101, [Some("websocket"), Some("key")]));
    assert_eq!(socket.write("ping").until("ping"), "ping");
    let mut next = queue("/");
    assert_eq!(socket.write("pong").until("pong"), "pong");
    assert_eq!(site.backends().load(pod.name()).peak, 1);
    drop(socket);
    assert_eq!(next.reply().status, 200);

    // One client leaves before the reply begins, and one in the middle of it.
    for path in ["/wait?leaving", "/stream?leaving"] {
        let mut leaving = gateway.begin(WEB, path);
        eventually("the request arrives", || site.backends().arrivals(path).len() == 1);
        if path.starts_with("/stream") {
            leaving.until("first");
        }
        let mut next = queue("/");
        drop(leaving);
        assert_eq!(next.reply().status, 200);
        eventually("the backend is told", || site.backends().load(pod.name()).now == 0);
    }
    gateway.reports("web", "concurrency", 0);
}
