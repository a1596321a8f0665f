//! Builds the HTTP client.
//!
//! kube's own builder compiles a whole client for each kind of proxy and each executor. Here the route to the
//! server is boxed and there is one executor, so the binary has one client.

use std::{future::poll_fn, pin::Pin, task::Poll};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::MaybeHttpsStream;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        Builder,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioIo, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use crate::election::Leadership;

/// Opens a byte stream to the server. TLS here is that of an HTTPS proxy; the server's own goes inside it.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// With a `leadership`, the client sends nothing at a moment when this process does not lead.
pub fn client(config: &Config, leadership: Option<Leadership>) -> Result<Client, BoxError> {
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(route(config)?)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Builder::new(Executor(leadership)).pool_timer(TokioTimer::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}

/// Goes through the proxy that the kubeconfig or `HTTPS_PROXY` names, if there is one.
fn route(config: &Config) -> Result<Route, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = &config.proxy_url else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.clone(), tcp);
            Ok(Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)))
        }
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(proxy.clone(), config.rustls_https_connector_with_connector(tcp)?);
            if let Some((user, _)) = proxy.authority().and_then(|it| it.as_str().rsplit_once('@')) {
                let credentials = BASE64_STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>());
                tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {credentials}"))?);
            }
            Ok(Route::new(tunnel.map_err(BoxError::from)))
        }
        _ => Err("the proxy's URL must begin with http, https or socks5".into()),
    }
}

type Connection = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs a client's connections, and drops each that wakes when the process does not lead. A check before each
/// call would not do, because a process can be paused while its requests wait for their sockets.
#[derive(Clone)]
struct Executor(Option<Leadership>);

impl hyper::rt::Executor<Connection> for Executor {
    fn execute(&self, mut connection: Connection) {
        let leadership = self.0.clone();
        tokio::spawn(poll_fn(move |context| match leadership.as_ref().is_none_or(Leadership::leads) {
            true => connection.as_mut().poll(context),
            false => Poll::Ready(()),
        }));
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::api::Api;

    /// Sends a request by way of a loopback proxy, which gives these replies. Returns what the proxy was sent
    /// before each. The proxy's own address stands for the server's, and it forwards nothing.
    async fn through_proxy(url_start: &str, replies: &[&[u8]]) -> Vec<Vec<u8>> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut config = Config::new(format!("http://{address}").parse().unwrap());
        config.proxy_url = Some(format!("{url_start}{address}").parse().unwrap());
        config.accept_invalid_certs = true;
        let api = Api::new(client(&config, None).unwrap());
        let proxy = async {
            let (mut stream, mut received) = (listener.accept().await.unwrap().0, Vec::new());
            for reply in replies {
                let mut message = Vec::with_capacity(4096);
                stream.read_buf(&mut message).await.unwrap();
                stream.write_all(reply).await.unwrap();
                received.push(message);
            }
            received
        };
        tokio::join!(proxy, api.read("/version")).0
    }

    const OK: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

    #[tokio::test]
    async fn an_http_proxy_gets_its_credentials_and_then_the_request() {
        let received = through_proxy("http://me:p%40ss@", &[OK, OK]).await;
        let connect = String::from_utf8_lossy(&received[0]);
        assert!(
            connect.starts_with("CONNECT 127.0.0.1:") && connect.contains("Basic bWU6cEBzcw=="),
            "{connect}"
        );
        assert!(received[1].starts_with(b"GET /version "));
    }

    #[tokio::test]
    async fn an_https_proxy_gets_a_tls_handshake() {
        assert!(through_proxy("https://", &[b""]).await[0].starts_with(&[0x16, 0x03]));
    }

    #[tokio::test]
    async fn a_socks_proxy_gets_its_greeting_and_then_the_request() {
        let received = through_proxy("socks5://", &[&[5, 0], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 1], OK]).await;
        assert_eq!(received[0], [5, 1, 0]);
        assert!(received[2].starts_with(b"GET /version "));
    }
}
