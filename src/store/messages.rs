//! Stores a message in the caller's transaction.

use super::{control, ids, query};
use crate::pg::value::Value;
use crate::pg::{commit, planner, spi, transaction};
use crate::policy::error::{Code, Result};
use crate::policy::event::build_body;
use crate::policy::time::Time;

#[derive(Default)]
pub struct Event<'a> {
    pub tenant_id: &'a str,
    pub event_type: &'a str,
    pub data: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub ordering_key: Option<&'a str>,
    pub subject: Option<&'a str>,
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
    let settings = control::settings_for_use();
    if settings.require_subject && event.subject.is_none() && event.only_endpoint.is_none() {
        return Err(Code::InvalidSend.error(
            "subject is required, as the setting require_subject is on",
            "Pass subject => what the event is about.",
        ));
    }
    let (id, now) = (ids::new_id("msg"), transaction::now());
    let body = build_body(event.event_type, now, event.data, event.subject, &settings)?;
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
