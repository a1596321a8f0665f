//! The hard limit, the queue, and what a client gets when something is too slow, too large or broken.

use super::site::*;
use crate::harness::*;

tests![each_failure_gets_its_own_status];

fn each_failure_gets_its_own_status() {
    let site = Site::new();
    site.fixed("web", 1, json!({HARD_LIMIT: "1", "berth.dev/queue-length": "3"}));
    site.fixed("pair", 2, json!({}));
    let hasty = json!({"berth.dev/request-timeout": "1s", MIN_SCALE: "1"});
    site.fixed("hasty", 1, hasty.clone());
    let mut homeless = site.deployment("homeless", 1, hasty);
    homeless.0["spec"]["template"]["spec"]["nodeSelector"] = json!({"no-such-label": "true"});
    site.cluster.create(homeless);
    let gateway = site.gateway(json!({"header-timeout": "3s"}));
    gateway.reports("hasty", "ready_replicas", 1);

    let (silent, mut slow) = (gateway.connect(), gateway.connect());
    let mut kept_alive = gateway.connect();
    for client in [&mut slow, &mut kept_alive] {
        assert_eq!(client.send("GET /", "unknown", &[]).reply().status, 404);
    }
    slow.write("GET / HTTP/1.1\r\nhost: web.def");
    the_queue_is_first_come_and_bounded(&site, &gateway);
    only_what_was_never_sent_is_retried(&site, &gateway);

    for mut late in [gateway.begin("hasty.default", "/wait"), gateway.begin("homeless.default", "/")] {
        assert_eq!(late.reply().status, 504);
    }
    gateway.reports("hasty", "concurrency", 0);
    gateway.reports("homeless", "queue_length", 0);

    let with_header = |size| {
        let header = format!("cookie: {}", "x".repeat(size));
        gateway.connect().send("GET /work", WEB, &[&header]).reply().status
    };
    assert_eq!([with_header(60_000), with_header(66_000)], [200, 431]);
    slow.sees_it_close();
    silent.sees_it_close();
    assert_eq!(kept_alive.send("GET /", WEB, &[]).reply().status, 200);
}

fn the_queue_is_first_come_and_bounded(site: &Site, gateway: &Gateway) {
    let mut clients = vec![gateway.begin(WEB, "/wait")];
    eventually("the slot is taken", || site.backends().arrivals("/wait").len() == 1);
    for place in 1..=3 {
        clients.push(gateway.begin(WEB, &format!("/place/{place}")));
        gateway.reports("web", "queue_length", place);
    }
    assert_eq!(gateway.get(WEB, "/place/4").status, 503);
    site.backends().let_go(1);
    clients.iter_mut().for_each(|client| assert_eq!(client.reply().status, 200));
    assert_eq!(site.backends().arrivals("/place"), ["/place/1", "/place/2", "/place/3"]);
    for (code, count) in [("code=\"2xx\"", 4.0), ("code=\"5xx\"", 1.0)] {
        gateway.berth.reports("berth_gateway_requests_total", &["deployment=\"web\"", code], count);
    }
}

fn only_what_was_never_sent_is_retried(site: &Site, gateway: &Gateway) {
    let pods = site.running("pair", 2);
    gateway.reports("pair", "ready_replicas", 2);
    site.pods.stop_listening(&pods[0]);
    // With the live pod busy, the dead one looks the better choice.
    let mut busy = gateway.begin("pair.default", "/stream");
    busy.until("first");
    for _ in 0..10 {
        let reply = gateway.connect().post("/upload", "pair.default", "order");
        assert_eq!((reply.pod(), reply.body.as_str()), (pods[1].name(), "order"));
    }
    for body in ["order", ""] {
        assert_eq!(gateway.connect().post("/crash", "pair.default", body).status, 502);
    }
    assert_eq!(site.backends().arrivals("/crash").len(), 2);
}
