//! Logs hold neither a pod's environment nor a token.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use tokio::task::JoinSet;

use crate::harness::*;

tests![debug_logs_hold_no_secret];

const SECRET: &str = "hunter2-in-the-environment";

fn with_secret(mut pod: Object) -> Object {
    pod.0["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": SECRET}]);
    pod
}

fn debug_logs_hold_no_secret() {
    for format in ["text", "json"] {
        let pods = [
            pod("batch", 1).on("a"),
            urgent(1),
            pod("adjusted", 64).scheduler("berth-autopilot"),
            pod("garbled", 1).grace(77),
        ];
        let cluster = Cluster::with([node("a", 1)].into_iter().chain(pods.map(with_secret)));
        let (_server, kubeconfig) = careless_server(&cluster);
        let berth = Berth::spawn(&kubeconfig, &["--log-level", "debug", "--log-format", format]);

        for line in [
            "watch failed",
            "write failed",
            "Invalid value",
            "cannot read an object",
            "evicted",
            "bound",
            "default/adjusted",
        ] {
            eventually(&format!("the log has {line}"), || berth.process.log().contains(line));
        }
        let log = berth.process.log();
        assert!(!log.contains(SECRET) && !log.contains(kubeconfig.token.as_ref().unwrap()));
    }
}

/// Stands before the API server, spoils the pod whose grace period is 77, and fails the first list and the
/// first bind with errors that quote a pod.
fn careless_server(cluster: &Cluster) -> (JoinSet<()>, Kubeconfig) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = Kubeconfig::plain_http(listener.local_addr().unwrap().port());
    let upstream = Api::new(&cluster.scheduler).client;
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let routes = axum::Router::new().fallback(move |request: Request| {
        let is_first = seen.lock().unwrap().insert(request.uri().path().to_owned());
        let (echo, upstream) = (echo(request.uri().path()).filter(|_| is_first), upstream.clone());
        async move {
            match echo {
                Some(reply) => reply,
                None => forward(request, upstream).await,
            }
        }
    });
    let mut tasks = JoinSet::new();
    tasks.spawn_on(async { axum::serve(listener, routes).await.unwrap() }, RUNTIME.handle());
    (tasks, Kubeconfig { token: cluster.scheduler.token.clone(), ..address })
}

fn echo(path: &str) -> Option<Response> {
    let pod = with_secret(urgent(1)).to_string();
    let message = format!("Invalid value: {pod:?}");
    let status = json!({"kind": "Status", "status": "Failure", "code": 422, "message": message});
    match path.rsplit('/').next()? {
        "binding" => Some((StatusCode::UNPROCESSABLE_ENTITY, status.to_string()).into_response()),
        "pods" => Some((StatusCode::BAD_REQUEST, pod).into_response()),
        _ => None,
    }
}

async fn forward(request: Request, upstream: kube::Client) -> Response {
    let (mut head, body) = request.into_parts();
    let is_watch = head.uri.to_string().contains("watch=true");
    head.headers.remove("host");
    head.headers.remove("accept-encoding");
    // The reply is edited as text, so it must not be protobuf.
    head.headers.remove("accept");
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let reply = upstream.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new);
    if is_watch {
        return reply;
    }
    let (status, body) = (reply.status(), to_bytes(reply.into_body(), usize::MAX).await.unwrap());
    (status, String::from_utf8_lossy(&body).replace("PeriodSeconds\":77", "PeriodSeconds\":[]"))
        .into_response()
}
