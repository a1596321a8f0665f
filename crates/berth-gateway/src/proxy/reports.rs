//! Carries a follower's report to the leader, over the proxy's own port.

use anyhow::{Result, anyhow, ensure};
use http::{
    Request,
    header::{AUTHORIZATION, HOST},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::{
    peers::{Reply, Report},
    request_body::RequestBody,
    upstream::Pod,
    workload::Routes,
};

/// No Deployment can have a host with an underscore.
pub const REPORTS_HOST: &str = "_berth-gateway";
const MAX_BYTES: usize = 16 << 20;

pub async fn send_report(leader: &Pod, token: &str, report: &Report) -> Result<Reply> {
    let request = Request::post("/v1/reports").header(HOST, REPORTS_HOST).header(AUTHORIZATION, token);
    let request = request.body(RequestBody::of(serde_json::to_vec(report)?))?;
    let (response, _connection) = leader.send(request).await.map_err(|_| anyhow!("no answer"))?;
    ensure!(response.status().is_success(), "status {}", response.status());
    read(response.into_body()).await
}

/// Returns the reply as JSON.
pub async fn receive_report(routes: &Routes, request: Request<Incoming>) -> Result<String> {
    ensure!(request.headers().get(AUTHORIZATION).is_some_and(|token| *token == routes.token), "wrong token");
    let (sender, reply) = oneshot::channel();
    routes.reports.try_send((read(request.into_body()).await?, sender))?;
    Ok(serde_json::to_string(&reply.await?)?)
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    let body = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}
