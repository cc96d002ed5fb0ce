//! What the sender of a request is told.

use serde_json::{Value, json};

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain";

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

impl Answer {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, content_type: JSON, body: body.to_string() }
    }

    pub fn text(body: String) -> Self {
        Self { status: 200, content_type: TEXT, body }
    }

    pub fn metrics(body: String) -> Self {
        Self { content_type: "text/plain; version=0.0.4; charset=utf-8", ..Self::text(body) }
    }

    /// Discord insists on a content type even here.
    pub fn no_content() -> Self {
        Self { status: 204, content_type: JSON, body: String::new() }
    }

    pub fn error(status: u16, code: &str) -> Self {
        Self::json(status, &json!({"error": code}))
    }

    pub fn stored(event_id: &str, is_duplicate: bool) -> Self {
        let duplicate = if is_duplicate { r#","duplicate":true"# } else { "" };
        Self { status: 200, content_type: JSON, body: format!(r#"{{"ok":true,"id":"{event_id}"{duplicate}}}"#) }
    }

    pub fn storage_unavailable() -> Self {
        Self::error(500, "storage_unavailable")
    }
}
