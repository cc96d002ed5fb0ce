//! Stores a message in the caller's transaction.

use super::control::{self, Rules};
use super::{ids, query};
use crate::pg::value::Value;
use crate::pg::{commit, planner, spi, transaction};
use crate::policy::error::{Code, Result};
use crate::policy::event::{Content, OPERATIONS_TENANT, build_body};
use crate::policy::settings::Settings;
use crate::policy::time::Time;

#[derive(Default)]
pub struct Event<'a> {
    pub tenant_id: &'a str,
    pub event_type: &'a str,
    pub data: &'a str,
    pub previous: Option<&'a str>,
    pub idempotency_key: Option<&'a str>,
    pub ordering_key: Option<&'a str>,
    pub subject: Option<&'a str>,
    /// Keeps the subject out of the body.
    pub hides_subject: bool,
    pub deliver_at: Option<Time>,
    pub traceparent: Option<&'a str>,
    /// Set for a test send, which is not fanned out.
    pub only_endpoint: Option<&'a str>,
}

pub struct Stored {
    pub id: String,
    pub is_duplicate: bool,
}

/// Needs the owner's rights.
pub fn store(event: &Event) -> Result<Stored> {
    // The worker's cursor counts on a transaction having its id before it draws from send_order.
    transaction::begin_writing(c"hookline.send()");
    let Rules { settings, known_types, newest_version } = &*control::rules_for_use();
    let is_the_users = event.only_endpoint.is_none() && event.tenant_id != OPERATIONS_TENANT;
    if settings.require_subject && event.subject.is_none() && is_the_users {
        return Err(Code::InvalidSend.error(
            "subject is required, as the setting require_subject is on",
            "Pass subject => what the event is about.",
        ));
    }
    let (id, now) = (ids::new_id("msg"), transaction::now());
    let Event { event_type, data, previous, subject, .. } = *event;
    let content = Content { event_type, data, previous, subject: subject.filter(|_| !event.hides_subject) };
    let body = match event.tenant_id {
        // A refusal would fail the worker's whole write, again and again.
        OPERATIONS_TENANT => {
            build_body(&content, now, &Settings { envelope: settings.envelope, ..Settings::default() })
        }
        _ => build_body(&content, now, settings),
    }?;
    if is_the_users {
        known_types.check(event_type, data, settings)?;
    }
    let (tenant_id, idempotency_key) = (Value::of(event.tenant_id), Value::of(event.idempotency_key));
    let arguments = [
        Value::of(&id),
        tenant_id,
        Value::of(event.event_type),
        Value::of(&body),
        Value::of(body.len() as i32),
        Value::of(settings.envelope),
        Value::of(now),
        Value::of(event.deliver_at),
        Value::of(event.subject),
        Value::of(event.ordering_key),
        idempotency_key,
        Value::of(event.traceparent),
        Value::of(event.only_endpoint),
        Value::of(newest_version),
        Value::of(event.hides_subject),
    ];
    if idempotency_key.is_null() {
        spi::execute(query!("insert_message"), &arguments);
    } else {
        // This repeats only if the first message is erased between the two statements.
        while spi::write(query!("insert_message_once"), &arguments, |_| ()).is_empty() {
            let find = "SELECT id FROM hookline_internal.messages WHERE tenant_id = $1 AND idempotency_key = $2";
            if let Some(id) =
                planner::assuming_large_tables(|| spi::write(find, &[tenant_id, idempotency_key], |row| row.take()))
                    .pop()
            {
                return Ok(Stored { id, is_duplicate: true });
            }
        }
    }
    commit::wake_owner_of(event.tenant_id);
    Ok(Stored { id, is_duplicate: false })
}

/// Returns the message id.
pub fn queue_test(endpoint_id: &str, event_type: &str, data: &str) -> String {
    let arguments = [endpoint_id, event_type, data].map(Value::of);
    spi::write("SELECT hookline_internal.queue_test($1, $2, $3)", &arguments, |row| row.take()).remove(0)
}
