//! Asks the owner of a URL to echo a challenge, for `verify_endpoint` and the portal alike.

use std::sync::Arc;
use std::time::Instant;

use crate::pg::transaction::now;
use crate::pg::units::DatabaseUnits;
use crate::policy::endpoint::StoredEndpoint;
use crate::policy::event::payload::{Payload, RequestBody};
use crate::policy::event::{BodyRules, Content, build_body};
use crate::policy::options::Units;
use crate::policy::settings::Settings;
use crate::store::{endpoints, ids};
use crate::transport::attempt::{Outcome, OutgoingRequest};
use crate::transport::http::network::Network;
use crate::transport::target::Target;

const EVENT_TYPE: &str = "endpoint.verification";
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Challenge {
    /// As it was when the challenge was made.
    pub endpoint: StoredEndpoint,
    text: String,
}

impl Challenge {
    /// Callers are in a transaction.
    pub fn new(endpoint: StoredEndpoint, network: Arc<Network>, settings: &Settings) -> (Self, OutgoingRequest) {
        let text = hex::encode(rand::random::<[u8; 16]>());
        let data = format!(r#"{{"challenge":"{text}"}}"#);
        let content = Content { event_type: EVENT_TYPE, data: &data, ..Content::default() };
        let payload = Payload {
            message_id: ids::new_id("msg").into(),
            event_type: EVENT_TYPE.into(),
            created_at: now(),
            is_enveloped: true,
            headers: None,
            body: build_body(&content, now(), BodyRules::default()).expect("a challenge is a valid event").into(),
        };
        let own_timeout = endpoint.timeout.as_ref().and_then(|timeout| DatabaseUnits.duration(timeout));
        let request = OutgoingRequest {
            network,
            target: Arc::new(Target::new(&endpoint, now())),
            content: RequestBody { payloads: vec![payload], ..RequestBody::default() },
            timeout: own_timeout.unwrap_or(settings.timeout),
            ordering_key: None,
            replay_id: None,
            max_response_bytes: MAX_REPLY_BYTES,
            fault: None,
            urgency: Default::default(),
            prepared_at: Instant::now(),
        };
        (Self { endpoint, text }, request)
    }

    /// Marks the endpoint as verified, or says why it is not. This needs the owner's rights.
    pub fn conclude(&self, outcome: &Outcome) -> Option<String> {
        if let Some(failure) = &outcome.failure {
            return Some(failure.message.clone());
        }
        if !String::from_utf8_lossy(outcome.response_body.as_deref().unwrap_or_default()).contains(&self.text) {
            return Some("the response does not contain the challenge".into());
        }
        let mut current = endpoints::lock(&self.endpoint.id);
        if current.url != self.endpoint.url {
            return Some("the URL changed during the verification".into());
        }
        current.verified_at = Some(now());
        endpoints::save("verify_endpoint", &current, &[]);
        None
    }
}
