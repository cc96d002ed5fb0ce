//! The catalog of event types: checks data against a JSON Schema, and describes the events to receivers.

mod asyncapi;
mod budget;
mod graph;
mod schema;
mod typescript;

use serde::Deserialize;
use serde_json::Value;

pub use asyncapi::asyncapi;
pub use schema::Schema;
pub use typescript::typescript;

#[derive(Deserialize)]
pub struct EventType {
    pub name: String,
    pub description: Option<String>,
    pub schema: Option<Value>,
    pub example: Option<Value>,
    pub deprecated: bool,
}

#[cfg(test)]
fn event_type(name: &str, schema: Value) -> EventType {
    EventType { name: name.to_owned(), description: None, schema: Some(schema), example: None, deprecated: false }
}
