//! Rules and state of the library that Hookline's own SQL needs.

use super::arguments::{required, text};
use crate::pg::call::Call;
use crate::pg::encoding;
use crate::pg::shmem::wake;
use crate::pg::value::Value;
use crate::policy::endpoint::presence::{Presence, Timing};
use crate::policy::endpoint::{StoredEndpoint, Subscription};
use crate::policy::error::{Code, Result};
use crate::policy::event::audience::Audience;
use crate::policy::event::row_event;
use crate::policy::json::{self, Document};
use crate::store::delivery::{chores, details};
use crate::store::{ids, order};

fn parsed<T: serde::de::DeserializeOwned>(value: Value) -> Option<T> {
    Some(serde_json::from_str(&value.to_json().get::<String>()?).expect("it was checked when it was stored"))
}

pub fn new_id(call: &Call) -> Result<Value<'_>> {
    let [prefix] = call.arguments();
    Ok(Value::of(ids::new_id(&text(prefix, "prefix", Code::InvalidOption)?)))
}

pub fn new_id_after(call: &Call) -> Result<Value<'_>> {
    let [prefix, earlier] = call.arguments();
    let earlier = earlier.get::<String>().as_deref().and_then(ids::ulid_of).unwrap_or(0);
    Ok(Value::of(ids::format_id(&text(prefix, "prefix", Code::InvalidOption)?, ids::new_ulid_after(earlier))))
}

pub fn next_number(_: &Call) -> Result<Value<'_>> {
    Ok(Value::of(order::next()))
}

pub fn next_stored_number(_: &Call) -> Result<Value<'_>> {
    Ok(Value::of(order::next_stored()))
}

pub fn pass_stored_numbers(_: &Call) -> Result<Value<'_>> {
    order::pass_stored_numbers();
    Ok(Value::VOID)
}

pub fn wake(call: &Call) -> Result<Value<'_>> {
    let [tenant_id] = call.arguments();
    tenant_id.get::<String>().map_or_else(wake::wake_all, |tenant| wake::wake_owner_of(&tenant));
    wake::mark_as_change();
    Ok(Value::VOID)
}

pub fn drop_idle_chores(call: &Call) -> Result<Value<'_>> {
    let [tenant_id] = call.arguments();
    chores::drop_idle(&text(tenant_id, "tenant_id", Code::InvalidOption)?);
    Ok(Value::VOID)
}

pub fn stored_subject(call: &Call) -> Result<Value<'_>> {
    let [subject] = call.arguments();
    Ok(Value::of(row_event::stored_subject(text(subject, "subject", Code::InvalidOption)?)))
}

pub fn mismatch(call: &Call) -> Result<Value<'_>> {
    let [event_types, filter, event_type, body, own_channels, channels, own_id, endpoint_id] = call.arguments();
    let body = if filter.is_null() { String::new() } else { body.get().unwrap_or_default() };
    let endpoint = StoredEndpoint {
        id: own_id.get().unwrap_or_default(),
        event_types: parsed(event_types),
        channels: parsed(own_channels),
        filter: parsed(filter),
        ..StoredEndpoint::default()
    };
    let subscription = Subscription::new(&endpoint).unwrap_or_else(|_| Subscription::unfiltered(&endpoint));
    let audience = Audience { channels: parsed(channels).unwrap_or_default(), endpoint_id: endpoint_id.get() };
    let event_type = text(event_type, "event_type", Code::InvalidOption)?;
    Ok(Value::of(subscription.mismatch(&event_type, &audience, &Document::new(&body))))
}

pub fn absence(call: &Call) -> Result<Value<'_>> {
    let [endpoint, due_at, created_at, seq] = call.arguments();
    let due_at = required(due_at, "due_at", Code::InvalidOption)?;
    let event = Timing { seq: seq.get(), created_at: created_at.get().unwrap_or(due_at), due_at };
    Ok(Value::of(parsed::<Presence>(endpoint).and_then(|presence| presence.absence(event))))
}

pub fn expands_too_far(call: &Call) -> Result<Value<'_>> {
    let [json] = call.arguments();
    Ok(Value::of(json.get::<String>().as_deref().map(json::expands_too_far)))
}

pub fn readable(call: &Call) -> Result<Value<'_>> {
    let [bytes] = call.arguments();
    Ok(Value::of(bytes.get::<String>().as_deref().map(encoding::storable)))
}

/// 0.1.0's audit log asks this before `session_user`, which is now right by itself.
pub fn writer_role(_: &Call) -> Result<Value<'_>> {
    Ok(Value::of(None::<String>))
}

pub fn whole_headers(call: &Call) -> Result<Value<'_>> {
    let [own, shared, ended_at, date_offset] = call.arguments();
    let Some(own) = own.get::<String>() else { return Ok(Value::of(None::<String>)) };
    Ok(Value::of(details::whole_headers(
        &own,
        shared.get::<String>().as_deref(),
        ended_at.get().zip(date_offset.get()),
    )))
}
