//! `verify_endpoint`: asks the owner of a URL to echo a challenge.

use std::sync::Arc;
use std::time::Duration;

use super::arguments::{network_config, refuse_if_written, text};
use crate::pg::call::Call;
use crate::pg::transaction::now;
use crate::pg::units::DatabaseUnits;
use crate::pg::value::Value;
use crate::pg::{gucs, process};
use crate::policy::error::{Code, Result};
use crate::policy::event::{Content, build_body};
use crate::policy::options::Units;
use crate::policy::payload::{Parcel, Payload};
use crate::policy::settings::Settings;
use crate::store::control::{Control, as_owner};
use crate::store::{endpoints, ids};
use crate::transport::attempt::{Outcome, Request};
use crate::transport::io_thread::IoThread;
use crate::transport::network::Network;
use crate::transport::target::Target;

const EVENT_TYPE: &str = "endpoint.verification";
const MAX_REPLY_BYTES: usize = 64 << 10;

/// A cancel drops the thread's channel, which ends the request.
fn attempt_and_wait(request: Request) -> Result<Outcome> {
    let io = process::with_signals_blocked(IoThread::spawn)
        .map_err(|error| Code::Unavailable.error(format!("cannot start a thread: {error}"), "Try again."))?;
    io.submit(vec![((), request)]);
    loop {
        if let Some(((), outcome)) = io.take_outcomes().pop() {
            return Ok(outcome);
        }
        process::wait(Some(io.socket()), Duration::from_secs(1));
    }
}

pub fn verify_endpoint(call: &Call) -> Result<Value> {
    let [id] = call.arguments();
    let id = text(id, "id", Code::InvalidOption)?;
    refuse_if_written(c"hookline.verify_endpoint()")?;
    if !gucs::ENABLED.get() {
        return Err(Code::Unavailable.error("hookline.enabled is off, so nothing is sent", "Turn it on and reload."));
    }
    let (endpoint, settings) = as_owner(|| (endpoints::read(&id), Control::read().settings()));
    let challenge = hex::encode(rand::random::<[u8; 16]>());
    let data = format!(r#"{{"challenge":"{challenge}"}}"#);
    let content = Content { event_type: EVENT_TYPE, data: &data, ..Content::default() };
    let payload = Payload {
        message_id: ids::new_id("msg").into(),
        event_type: EVENT_TYPE.into(),
        created_at: now(),
        is_enveloped: true,
        body: build_body(&content, now(), &Settings::default())?.into(),
    };
    let outcome = attempt_and_wait(Request {
        network: Arc::new(Network::new(network_config()?, settings.connect_timeout, 2)),
        target: Arc::new(Target::new(&endpoint, now())),
        parcel: Parcel { payloads: vec![payload], batch: None, shape: None, version: None },
        timeout: endpoint
            .timeout
            .as_ref()
            .and_then(|timeout| DatabaseUnits.duration(timeout))
            .unwrap_or(settings.timeout),
        max_response_bytes: MAX_REPLY_BYTES,
        mishap: None,
    })?;
    let is_echoed = String::from_utf8_lossy(&outcome.response_body.unwrap_or_default()).contains(&challenge);
    let error = match outcome.failure {
        Some(failure) => Some(failure.message),
        None if !is_echoed => Some("the response does not contain the challenge".into()),
        None => as_owner(|| {
            let mut current = endpoints::lock(&id);
            if current.url != endpoint.url {
                return Some("the URL changed during the verification".into());
            }
            current.verified_at = Some(now());
            endpoints::save("verify_endpoint", &current, &[]);
            None
        }),
    };
    Ok(call.one_row(&[Value::of(error.is_none()), Value::of(error)]))
}
