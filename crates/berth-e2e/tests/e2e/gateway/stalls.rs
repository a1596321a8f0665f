//! One client's slowness is its own.

use http_body_util::Full;
use hyper::{Request, body::Bytes, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::{protocols::patiently, site::*};
use crate::harness::*;

tests![stalled_readers_and_waiting_uploads_hold_up_nobody_else];

fn stalled_readers_and_waiting_uploads_hold_up_nobody_else() {
    let site = Site::new();
    site.fixed("modern", 1, json!({"berth.dev/protocol": "h2c"}));
    site.fixed("web", 1, json!({HARD_LIMIT: "1"}));
    let gateway = site.gateway(json!({}));

    let mut stalled = [(); 8].map(|()| gateway.begin("modern.default", "/endless"));
    stalled.iter_mut().for_each(|client| _ = client.head());
    consistently("others are answered", || gateway.get("modern.default", "/work").body == "done");

    let mut busy = gateway.begin(WEB, "/stream");
    busy.until("first");
    a_client_that_leaves_behind_its_body_gives_up_its_place(&site, &gateway);
    uploads_that_wait_leave_room_on_their_connection(&gateway);

    let (body, mut waiting) = ("0123456789".repeat(100_000), gateway.connect());
    waiting.send("POST /upload", WEB, &["content-length: 1000000"]).write(&body);
    site.backends().let_go(1);
    assert!(waiting.reply().body == body);
}

fn a_client_that_leaves_behind_its_body_gives_up_its_place(site: &Site, gateway: &Gateway) {
    let mut leaving = gateway.connect();
    leaving.send("POST /abandoned", WEB, &["content-length: 2000000"]).write(&"x".repeat(2_000_000));
    gateway.reports("web", "queue_length", 1);
    drop(leaving);
    gateway.reports("web", "queue_length", 0);
    assert!(site.backends().arrivals("/abandoned").is_empty());
}

fn uploads_that_wait_leave_room_on_their_connection(gateway: &Gateway) {
    let post = |host: &str, size: usize| {
        Request::post(format!("http://{host}/upload")).body(Full::new(Bytes::from(vec![b'x'; size]))).unwrap()
    };
    let (mut client, connection) = patiently(async {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        let (client, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
        (client, tokio::spawn(connection))
    });
    // Together they are more than the gateway reads ahead.
    let waiting = [(); 8].map(|()| client.send_request(post(WEB, 8 << 20)));
    gateway.reports("web", "queue_length", 8);
    consistently("another Deployment is answered", || {
        patiently(client.send_request(post("modern.default", 100))).unwrap().status() == 200
    });
    drop((waiting, client, connection));
    gateway.reports("web", "queue_length", 0);
}
