//! One attempt: sign, authenticate, post, and say what happened.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::destinations::publisher::{FunctionCall, Publisher};
use super::destinations::signed_message::{SignedMessage, as_xml_text};
use super::failure::{Failure, Kind};
use super::http::lookup_slots::TENANT;
use super::http::network::{AGENT, Exchange, Network, basic_auth, secret_header};
use super::http::tls::Certificates;
use super::http::{oauth, response};
use super::secret_files::SecretFiles;
use super::shaping;
use super::target::{Opened, Target};
use crate::clock::now;
use crate::policy::delivery::chaos::InjectedFault;
use crate::policy::delivery::retry::read_retry_after;
use crate::policy::delivery::scheduler::Urgency;
use crate::policy::endpoint::auth::Auth;
use crate::policy::event::payload::RequestBody;
use crate::policy::mask::{LOOK_AHEAD, Mask};
use crate::policy::time::{Time, describe};

const USUAL_HEADERS: usize = 8;

pub struct OutgoingRequest {
    pub network: Arc<Network>,
    pub target: Arc<Target>,
    pub content: RequestBody,
    pub ordering_key: Option<Arc<str>>,
    /// The id of its first delivery, if that repeats an earlier one.
    pub replay_id: Option<String>,
    pub urgency: Urgency,
    pub timeout: Duration,
    pub max_response_bytes: usize,
    pub fault: Option<InjectedFault>,
    /// It sees every change to the keys file from before this.
    pub prepared_at: std::time::Instant,
}

#[derive(Default)]
pub struct Outcome {
    pub started_at: Time,
    pub ended_at: Time,
    pub status: Option<u16>,
    /// None is success.
    pub failure: Option<Failure>,
    pub remote_addr: Option<String>,
    pub response_headers: Option<response::KeptHeaders>,
    pub response_body: Option<Vec<u8>>,
    pub retry_after: Option<Duration>,
    /// Set if the attempt is not over, as its destination is a function.
    pub call: Option<Box<FunctionCall>>,
    /// Whether the sandbox took the endpoint's place.
    pub is_sandboxed: bool,
}

/// A POST before its authentication, which is also what a pull hands out.
pub struct SignedRequest<'a> {
    pub headers: HeaderMap,
    spellings: Cow<'a, [String]>,
    pub body: Bytes,
}

/// Adds those that are not there yet, and returns the spellings with theirs.
fn add_message_headers<'a>(
    content: &RequestBody,
    headers: &mut HeaderMap,
    spellings: &'a [String],
) -> Result<Cow<'a, [String]>, Failure> {
    let mut spellings = Cow::from(spellings);
    for (name, value) in content.headers().map_err(|problem| Kind::Config.because(problem))? {
        let value = HeaderValue::try_from(value).map_err(|error| Kind::Config.because(error))?;
        headers.entry(HeaderName::try_from(&name).map_err(|error| Kind::Config.because(error))?).or_insert(value);
        spellings.to_mut().push(name);
    }
    Ok(spellings)
}

impl<'a> SignedRequest<'a> {
    pub fn new(endpoint: &'a Opened, content: &RequestBody, secret_files: &SecretFiles) -> Result<Self, Failure> {
        let mut headers = endpoint.headers.clone();
        let spellings = add_message_headers(content, &mut headers, &endpoint.spellings)?;
        headers.reserve(USUAL_HEADERS);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, AGENT);
        let (version, event_type) = (content.version.as_deref(), content.type_of_bare_body());
        for (name, value) in [("webhook-version", version), ("webhook-event-type", event_type)] {
            if let Some(value) = value {
                headers.insert(name, HeaderValue::from_str(value).map_err(|error| Kind::Config.because(error))?);
            }
        }
        let body = content.render().map_err(|problem| Kind::Config.because(problem))?;
        endpoint.sign(&mut headers, content.id(), content.event_type(), &body, secret_files, now())?;
        Ok(Self { headers, spellings, body })
    }
}

impl OutgoingRequest {
    /// Ends within the timeout, which begins after a costly transform. A panic fails this attempt alone.
    pub async fn attempt(mut self) -> Outcome {
        let started_at = now();
        if let Some(fault) = self.fault
            && let Some(outcome) = Box::pin(self.suffer(fault)).await
        {
            return Outcome { started_at, ended_at: now(), ..outcome };
        }
        let caught = AssertUnwindSafe(TENANT.scope(self.target.tenant.clone(), self.exchange())).catch_unwind().await;
        let result = caught
            .unwrap_or_else(|_| Err(Kind::Config.because("internal error: the attempt panicked; see the server log")));
        let outcome = result.unwrap_or_else(|failure| Outcome { failure: Some(failure), ..Outcome::default() });
        Outcome { started_at, ended_at: now(), is_sandboxed: self.is_sandboxed(), ..outcome }
    }

    /// A function is in the database, so it is called in a sandbox too.
    fn is_sandboxed(&self) -> bool {
        self.network.config.sandbox.is_some() && !self.target.is_function()
    }

    fn open_target(&self) -> Result<Arc<Opened>, Failure> {
        let config = &self.network.config;
        self.target.open_as_of(&config.secret_files, config.sandbox.as_deref(), self.prepared_at)
    }

    /// None if the attempt goes on, with what is left of its time.
    async fn suffer(&mut self, InjectedFault { latency, status }: InjectedFault) -> Option<Outcome> {
        tokio::time::sleep(latency.min(self.timeout)).await;
        self.timeout = self.timeout.saturating_sub(latency);
        let status = status.filter(|_| !self.timeout.is_zero());
        let failure = match status {
            Some(status) => format!("chaos: HTTP {status} was injected, and nothing was sent"),
            None if self.timeout.is_zero() => "chaos: the injected latency used up the timeout".into(),
            None => return None,
        };
        Some(Outcome { status, failure: Some(Kind::Chaos.because(failure)), ..Outcome::default() })
    }

    async fn exchange(&mut self) -> Result<Outcome, Failure> {
        #[cfg(feature = "fault-injection")]
        assert!(self.content.event_type() != "fault.panic", "injected fault");
        self.target.check()?;
        if shaping::is_costly(&self.content) {
            self.content =
                Box::pin(shaping::shape(self.target.tenant.clone(), std::mem::take(&mut self.content))).await?;
        }
        if let Some(publisher) = self.target.publisher.as_ref().filter(|_| !self.is_sandboxed()) {
            let sign = |is_xml_text| self.signed_message(publisher, is_xml_text);
            let call = Box::pin(publisher.deliver(&self.network, self.timeout, sign)).await?;
            return Ok(Outcome { call: call.map(Box::new), ..Outcome::default() });
        }
        let deadline = Instant::now() + self.timeout;
        let timed_out =
            |_| Kind::Timeout.because(format_args!("timed out: no response within {}", describe(self.timeout)));
        let endpoint = self.open_target()?;
        let mut mask = endpoint.mask(&self.network.config.secret_files);
        let mut exchange =
            timeout_at(deadline, self.post(&endpoint, &mut mask, deadline)).await.map_err(timed_out)??;
        // The status decides, so a body that never ends fails nothing.
        let is_kept = self.max_response_bytes > 0;
        let to_read = if is_kept { self.max_response_bytes + LOOK_AHEAD } else { 0 };
        let body = response::read_body(&mut exchange.response, to_read, deadline).await;
        let (status, headers) = (exchange.response.status(), exchange.response.headers());
        let failure = match status.as_u16() {
            200..300 => None,
            300..400 => Some(Kind::Redirect.because(format_args!("HTTP {status}: redirects are not followed"))),
            _ if status.canonical_reason().is_none() => {
                Some(Kind::Status.because(format_args!("HTTP {}", status.as_u16())))
            }
            _ => Some(Kind::Status.because(format_args!("HTTP {status}"))),
        };
        Ok(Outcome {
            status: Some(status.as_u16()),
            failure,
            retry_after: headers.get(RETRY_AFTER).and_then(|value| read_retry_after(value.to_str().ok()?, now())),
            response_headers: is_kept.then(|| response::KeptHeaders::of(headers, &mask)),
            response_body: is_kept.then(|| mask.hide(&body, self.max_response_bytes)),
            remote_addr: exchange.remote_addr.as_deref().map(String::from),
            ..Outcome::default()
        })
    }

    fn signed_message(&self, publisher: &Publisher, is_xml_text: bool) -> Result<SignedMessage, Failure> {
        let Publisher { tenant, endpoint_id, .. } = publisher;
        let (content, secret_files, mut headers) = (&self.content, &self.network.config.secret_files, HeaderMap::new());
        let body = content.render().map_err(|problem| Kind::Config.because(problem))?;
        let body = if is_xml_text { as_xml_text(body) } else { body };
        self.open_target()?.sign(&mut headers, content.id(), content.event_type(), &body, secret_files, now())?;
        let header = |name: &str| String::from_utf8_lossy(headers[name].as_bytes()).into_owned();
        // A batch mixes keys, and only one group for all of the tenant's batches keeps each key in order.
        let batch_key = || content.batch.as_ref().map(|_| tenant.clone());
        Ok(SignedMessage {
            id: content.id().into(),
            // A first delivery gets a new id if a crash comes before it is recorded, so its own would not do.
            deduplication_id: format!("{}:{}", content.id(), self.replay_id.as_ref().unwrap_or(endpoint_id)),
            timestamp: header("webhook-timestamp"),
            signature: header("webhook-signature"),
            event_type: content.event_type().into(),
            tenant: tenant.clone(),
            version: content.version.clone(),
            ordering_key: batch_key().or_else(|| self.ordering_key.clone()),
            created_at: content.payloads[0].created_at,
            headers: SignedMessage::as_attributes(content.headers().map_err(|problem| Kind::Config.because(problem))?),
            body,
        })
    }

    /// Adds the credentials that it sends to `mask`.
    async fn post(&self, endpoint: &Opened, mask: &mut Cow<'_, Mask>, deadline: Instant) -> Result<Exchange, Failure> {
        let (network, secret_files) = (&*self.network, &self.network.config.secret_files);
        // Without a tunnel, a proxy's error page can quote the request that it got.
        if let Some((user, password)) = network.config.proxy_auth.as_ref().filter(|_| endpoint.url.scheme() == "http") {
            mask.to_mut().add_header(basic_auth(user, &secret_files.reveal(password)?)?.as_bytes());
        }
        let certificates = Certificates::reveal(&endpoint.tls, secret_files)?;
        let SignedRequest { mut headers, spellings, body } = SignedRequest::new(endpoint, &self.content, secret_files)?;
        let post =
            |headers| network.post_spelt(&endpoint.url, &certificates, headers, &spellings, body.clone(), self.timeout);
        let (name, value) = match &endpoint.auth {
            None => return post(headers).await,
            Some(Auth::Bearer(token)) => {
                (AUTHORIZATION, secret_header(format!("Bearer {}", secret_files.reveal(token)?))?)
            }
            Some(Auth::Basic { username, password }) => {
                let (username, password) = (secret_files.reveal(username)?, secret_files.reveal(password)?);
                // Some services take the key as the name.
                [&username, &password].into_iter().for_each(|part| mask.to_mut().add(part.as_bytes()));
                (AUTHORIZATION, basic_auth(&username, &password)?)
            }
            Some(Auth::Header { name, value }) => (name.clone(), secret_header(secret_files.reveal(value)?)?),
            Some(Auth::OAuth2(options)) => {
                // Boxed, as every attempt's future would otherwise have room for it.
                return Box::pin(async {
                    let began = Instant::now();
                    let token = oauth::token(network, options, &certificates, None, deadline).await?;
                    let mut post_with = |header: &HeaderValue| {
                        mask.to_mut().add_header(header.as_bytes());
                        headers.insert(AUTHORIZATION, header.clone());
                        post(headers.clone())
                    };
                    let exchange = post_with(&token.header).await?;
                    // A token from the cache may have been revoked; a fresh one that is refused is a real failure.
                    if exchange.response.status() != StatusCode::UNAUTHORIZED || token.fetched_at >= began {
                        return Ok(exchange);
                    }
                    drop(exchange);
                    let token = oauth::token(network, options, &certificates, Some(&token), deadline).await?;
                    post_with(&token.header).await
                })
                .await;
            }
        };
        mask.to_mut().add_header(value.as_bytes());
        headers.insert(name, value);
        post(headers).await
    }
}
