//! The egress proxy. It is given the checked address and never the name, which it might resolve otherwise.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower_service::Service;
use url::Url;

use super::clients::IDLE_TIMEOUT;
use super::failure::{Failure, Kind};
use super::resolver::Resolver;

pub type TunnelClient = Client<HttpsConnector<CheckedTunnel>, reqwest::Body>;

/// Opens a CONNECT tunnel to one origin. TLS then runs inside it, against the name.
#[derive(Clone)]
pub struct CheckedTunnel {
    tunnel: Tunnel<HttpConnector>,
    origin: Url,
    resolver: Resolver,
    connect_timeout: Duration,
}

impl CheckedTunnel {
    pub fn new(
        proxy: Uri,
        auth: Option<HeaderValue>,
        origin: Url,
        resolver: Resolver,
        connect_timeout: Duration,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let tunnel = auth.into_iter().fold(Tunnel::new(proxy, tcp), Tunnel::with_auth);
        Self { tunnel, origin, resolver, connect_timeout }
    }

    pub fn into_client(self, tls: ClientConfig) -> TunnelClient {
        let connector = HttpsConnector::from((self, tls));
        Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector)
    }

    async fn open(mut self) -> Result<TokioIo<TcpStream>, Failure> {
        let address = self.resolver.address_for_proxy(&self.origin).await?;
        let destination = format!("https://{address}").parse().map_err(|error| Kind::Config.because(error))?;
        self.tunnel.call(destination).await.map_err(|error| {
            let failure = Failure::of_exchange(&error);
            failure.kind.because(format_args!(
                "the proxy opened no tunnel to {address} (check its rules and hookline.proxy_auth): {failure}"
            ))
        })
    }
}

impl Service<Uri> for CheckedTunnel {
    type Response = TokioIo<TcpStream>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let opening = tokio::time::timeout(self.connect_timeout, self.clone().open());
        Box::pin(async { opening.await.map_err(|_| Failure::connect_timeout())? })
    }
}
