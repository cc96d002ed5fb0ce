//! Hands out a pulling endpoint's deliveries, for the SQL functions and the listener alike.
//!
//! A pull leases, then shapes and signs in steps that need no transaction, and then settles what it could not hand out.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::clock::{monotonic, now};
use crate::config::{self, secret_files};
use crate::pg::gucs;
use crate::pg::units::DatabaseUnits;
use crate::policy::delivery::pull::{Receipt, is_pull};
use crate::policy::endpoint::stored_options::{EndpointRow, StoredOptions};
use crate::policy::endpoint::{Status, StoredEndpoint};
use crate::policy::error::{Code, Result, quote};
use crate::policy::event::payload::{Payload, RequestBody};
use crate::policy::event::versions::{UserFunction, Versions};
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::catalog;
use crate::store::control::Control;
use crate::store::delivery::reads::Message;
use crate::store::pull::{self, Lease};
use crate::transport::attempt::SignedRequest;
use crate::transport::failure::{Attempted, Kind};
use crate::transport::sandbox::Sandbox;
use crate::transport::secret_files::SecretFiles;
use crate::transport::target::Target;

/// A pull ends with the event that passes either of these.
const MAX_BYTES: usize = 4 << 20;
const MAX_TIME: Duration = Duration::from_secs(1);
/// For a delivery that could not be shaped or signed.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Event {
    pub message_id: String,
    pub body: String,
    pub headers: serde_json::Value,
    pub receipt: Receipt,
}

pub struct PullingEndpoint {
    stored: StoredEndpoint,
    options: StoredOptions,
}

pub fn is_delivering(control: &Control) -> bool {
    gucs::ENABLED.get() && !control.is_paused && !control.home.is_paused_copy() && config::sandbox().is_ok()
}

/// All of this needs the owner's rights.
impl PullingEndpoint {
    /// Takes its row as JSON. None if it does not pull.
    pub fn from_row(row: &str, settings: &Settings) -> Option<Self> {
        let (stored, options) = StoredOptions::read(EndpointRow::from_json(row), &settings.thin_fields, &DatabaseUnits);
        is_pull(&stored.destination).then_some(Self { stored, options })
    }

    pub fn find(id: &str, settings: &Settings) -> Result<Self> {
        Self::from_row(&pull::endpoint(id), settings).ok_or_else(|| {
            Code::InvalidOption.error(
                format!("the endpoint {} does not pull", quote(id)),
                r#"Only an endpoint with the destination {"pull": true} does."#,
            )
        })
    }

    pub fn id(&self) -> &str {
        &self.stored.id
    }

    pub fn tenant_id(&self) -> &str {
        &self.stored.tenant_id
    }

    pub fn acknowledge(&self, receipts: &[Receipt]) -> i64 {
        pull::acknowledge(&self.stored, receipts)
    }

    pub fn lease(self, control: &Control, most: u32, length: Duration) -> Pull {
        let is_open = is_delivering(control) && self.stored.status == Status::Enabled;
        let leased = if is_open { pull::lease(&self.stored, most, MAX_BYTES, length) } else { Vec::new() };
        let needs_versions = self.stored.version.is_some() && !leased.is_empty();
        Pull {
            target: Target::new(&self.stored, now()).with_fault(self.options.fault.clone()),
            secret_files: secret_files(),
            sandbox: config::sandbox().unwrap_or_default(),
            versions: if needs_versions { catalog::versions() } else { Versions::default() },
            endpoint: self,
            leased: leased.into(),
            downgrading: None,
            events: Vec::new(),
            faults: BTreeMap::new(),
            bytes: 0,
            ends_at: monotonic() + MAX_TIME,
        }
    }
}

pub enum Step<'a> {
    Again,
    /// Give its result to `downgraded` before the next step.
    Downgrade(Vec<UserFunction>, &'a Payload),
    Done,
}

pub struct Pull {
    endpoint: PullingEndpoint,
    target: Target,
    secret_files: SecretFiles,
    sandbox: Option<Arc<Sandbox>>,
    versions: Versions,
    leased: VecDeque<(Lease, Message)>,
    downgrading: Option<(Receipt, RequestBody)>,
    events: Vec<Event>,
    /// By what went wrong.
    faults: BTreeMap<String, Vec<Receipt>>,
    bytes: usize,
    ends_at: Time,
}

impl Pull {
    pub fn endpoint_id(&self) -> &str {
        self.endpoint.id()
    }

    /// Takes on one delivery.
    pub fn step(&mut self) -> Step<'_> {
        let has_begun = !(self.events.is_empty() && self.faults.is_empty());
        let is_full = has_begun && (self.bytes >= MAX_BYTES || monotonic() >= self.ends_at);
        let Some((Lease { receipt, .. }, message)) = self.leased.pop_front_if(|_| !is_full) else { return Step::Done };
        let pinned = self.endpoint.stored.version.as_ref();
        let chain = pinned.map(|pinned| self.versions.chain(message.version, pinned, &message.payload.event_type));
        let shape = self.endpoint.options.shape.clone();
        let mut content = RequestBody { payloads: vec![message.payload], shape, ..RequestBody::default() };
        match chain {
            None => self.conclude(receipt, Ok(content)),
            Some(Err(problem)) => self.conclude(receipt, Err(Kind::Config.because(problem))),
            Some(Ok(chain)) => {
                content.version = Some(chain.version);
                if !chain.functions.is_empty() {
                    return Step::Downgrade(
                        chain.functions,
                        &self.downgrading.insert((receipt, content)).1.payloads[0],
                    );
                }
                self.conclude(receipt, Ok(content));
            }
        }
        Step::Again
    }

    pub fn downgraded(&mut self, result: Attempted<Bytes>) {
        let (receipt, mut content) = self.downgrading.take().expect("a downgrade was asked for");
        let with_body = |body| {
            content.payloads[0].body = body;
            content
        };
        self.conclude(receipt, result.map(with_body));
    }

    fn sign(&self, receipt: &Receipt, content: &RequestBody) -> Attempted<Event> {
        self.target.check()?;
        let endpoint = self.target.open(&self.secret_files, self.sandbox.as_deref())?;
        let SignedRequest { headers, body, .. } = SignedRequest::new(&endpoint, content, &self.secret_files)?;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        Ok(Event {
            message_id: content.id().into(),
            body: String::from_utf8_lossy(&body).into(),
            headers: headers.collect(),
            receipt: receipt.clone(),
        })
    }

    fn conclude(&mut self, receipt: Receipt, content: Attempted<RequestBody>) {
        // As in a worker, a panic fails one attempt. Signing calls nothing of Postgres's.
        let sign = |content| {
            let signed = catch_unwind(AssertUnwindSafe(|| self.sign(&receipt, &content)));
            signed.unwrap_or_else(|_| {
                Err(Kind::Config.because("internal error: the attempt panicked; see the server log"))
            })
        };
        match content.and_then(sign) {
            Ok(event) => {
                let headers = event.headers.as_object().into_iter().flatten();
                self.bytes += event.body.len();
                self.bytes +=
                    headers.map(|(name, value)| name.len() + value.as_str().map_or(0, str::len)).sum::<usize>();
                self.events.push(event);
            }
            Err(failure) => self.faults.entry(failure.message).or_default().push(receipt),
        }
    }

    /// How many deliveries could not be shaped or signed.
    pub fn failures(&self) -> usize {
        self.faults.values().map(Vec::len).sum()
    }

    /// Whether `settle` has nothing to do.
    pub fn is_settled(&self) -> bool {
        self.leased.is_empty() && self.faults.is_empty()
    }

    /// After the last step. This needs the owner's rights.
    pub fn settle(&self) {
        if !self.leased.is_empty() {
            pull::give_back(&self.endpoint.stored, &self.leased.iter().map(|(lease, _)| lease).collect::<Vec<_>>());
        }
        for (problem, receipts) in &self.faults {
            pull::fail(&self.endpoint.stored, receipts, problem, now() + RETRY_AFTER);
        }
    }

    pub fn into_events(self) -> Vec<Event> {
        self.events
    }
}
