//! Exports spans over OTLP/HTTP from a thread of its own. What the collector does not take is dropped and counted.

pub mod span;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use rustls::RootCertStore;
use tokio::runtime::Runtime;
use url::Url;

use self::span::Traced;
use super::attempt::AGENT;
use super::failure::Failure;
use super::tls::{self, Certificates};

const MAX_WAITING: usize = 16_384;
const MAX_BATCH: usize = 1024;
const GAP: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);
const PATH: &str = "/v1/traces";

/// None if tracing is off.
pub fn read_endpoint(text: &str) -> Result<Option<Url>, String> {
    if ["", "off"].contains(&text.trim()) {
        return Ok(None);
    }
    let is_bare = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none();
    let mut url = Url::parse(text).ok().filter(is_bare).ok_or("it must be the URL of an OTLP/HTTP collector, such as http://127.0.0.1:4318, with no password")?;
    url.set_path(&format!("{}{PATH}", url.path().trim_end_matches('/').trim_end_matches(PATH)));
    Ok(Some(url))
}

#[derive(Clone, PartialEq)]
pub struct Collector {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Losses {
    pub spans: AtomicU64,
    /// Why the latest export failed.
    pub problem: Mutex<Option<String>>,
}

/// After this is dropped, the thread exports what is left and ends.
pub struct Exporter {
    pub collector: Collector,
    waiting: SyncSender<Traced>,
    losses: Arc<Losses>,
    /// Nothing is sent on these: each tells one side that the other is done.
    running: Sender<()>,
    ended: Receiver<()>,
}

struct Courier {
    collector: Collector,
    runtime: Runtime,
    client: Option<reqwest::Client>,
}

impl Collector {
    /// The DBA names the collector, so the address guard and the proxy do not apply.
    fn client(&self) -> Result<reqwest::Client, String> {
        let is_https = self.url.scheme() == "https";
        let roots = if is_https { tls::server_roots(self.ca_file.as_deref()) } else { Ok(RootCertStore::empty()) };
        let tls = roots.and_then(|roots| Certificates::default().config(roots.into())).map_err(|failure| failure.message)?;
        let builder = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(TIMEOUT);
        builder.redirect(reqwest::redirect::Policy::none()).build().map_err(|error| error.to_string())
    }
}

impl Courier {
    fn post(&mut self, batch: &[Traced]) -> Result<(), String> {
        let client = self.client.take().map_or_else(|| self.collector.client(), Ok)?;
        let request = client.post(self.collector.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        let request = request.header(USER_AGENT, AGENT).body(span::encode(batch));
        let status = self.runtime.block_on(async {
            let mut response = request.send().await?;
            // Only a connection whose answer has been read is used again.
            while response.chunk().await?.is_some() {}
            Ok::<_, reqwest::Error>(response.status())
        });
        match status {
            Ok(status) if status.is_success() => self.client = Some(client),
            Ok(status) => return Err(format!("HTTP {status}")),
            Err(error) if error.is_timeout() => return Err("it did not answer in time".into()),
            Err(error) => return Err(Failure::of_exchange(&error.without_url()).message),
        }
        Ok(())
    }

    /// It gathers by sleeping, so that the worker has a thread to wake only after a quiet spell.
    fn serve(mut self, waiting: &Receiver<Traced>, running: &Receiver<()>, losses: &Losses) {
        let mut is_behind = false;
        while let Ok(first) = waiting.recv() {
            if !is_behind {
                let (Ok(()) | Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected)) = running.recv_timeout(GAP);
            }
            let batch: Vec<_> = [first].into_iter().chain(waiting.try_iter()).take(MAX_BATCH).collect();
            let problem = self.post(&batch).err();
            if problem.is_some() {
                losses.spans.fetch_add(batch.len() as u64, Relaxed);
            }
            is_behind = batch.len() == MAX_BATCH && problem.is_none();
            *losses.problem.lock().unwrap() = problem;
        }
        self.runtime.shutdown_background();
    }
}

impl Exporter {
    /// Call this with all signals blocked: the new threads inherit the mask, and must never run a handler.
    pub fn start(collector: Collector, losses: Arc<Losses>) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
        let courier = Courier { collector: collector.clone(), runtime, client: None };
        let ((waiting, spans), (running, is_running), (has_ended, ended)) = (sync_channel(MAX_WAITING), channel(), channel());
        let counted = losses.clone();
        std::thread::Builder::new().name("hookline-otlp".into()).spawn(move || {
            courier.serve(&spans, &is_running, &counted);
            drop(has_ended);
        })?;
        Ok(Self { collector, waiting, losses, running, ended })
    }

    /// Never waits.
    pub fn export(&self, attempt: Traced) {
        if self.waiting.try_send(attempt).is_err() {
            self.losses.spans.fetch_add(1, Relaxed);
        }
    }

    /// Returns whether the last spans were dealt with in time.
    pub fn finish(self, patience: Duration) -> bool {
        drop((self.waiting, self.running));
        self.ended.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_for_traces_is_added_once() {
        for given in ["http://c:4318/otlp", " HTTP://c:4318/otlp/ ", "http://c:4318/otlp/v1/traces", "http://c:4318/otlp/v1/traces/"] {
            assert_eq!(read_endpoint(given).unwrap().unwrap().as_str(), "http://c:4318/otlp/v1/traces");
        }
        for given in ["c:4318", "grpc://c:4317", "https://user:password@c"] {
            assert!(read_endpoint(given).is_err(), "{given}");
        }
    }
}
