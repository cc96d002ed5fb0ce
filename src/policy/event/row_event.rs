//! The events that a change to a watched table's row makes.

use std::borrow::Cow;
use std::ffi::CString;

use hmac::Hmac;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::MAX_KEY_LENGTH;
use crate::policy::error::{Code, Result};
use crate::policy::json::{Json, Member};
use crate::policy::mac::mac;

/// A row's subject, with a hash for a key that makes it too long.
pub fn stored_subject(subject: String) -> String {
    match subject.split_once(':').filter(|_| subject.chars().count() > MAX_KEY_LENGTH) {
        Some((prefix, key)) => format!("{prefix}:{}", hex::encode(&Sha256::digest(key)[..16])),
        None => subject,
    }
}

/// Columns are given by their numbers.
#[derive(Deserialize)]
pub struct Watch {
    pub table: String,
    /// Set for a shard of a distributed table.
    pub shard_owner: Option<u32>,
    pub tenant_id: Option<String>,
    pub tenant_column: Option<i32>,
    pub tenant_collation: u32,
    pub event_prefix: String,
    pub operations: Vec<String>,
    pub columns: Vec<(i32, String)>,
    pub key: Vec<i32>,
    pub is_key_deferrable: bool,
    pub key_salt: String,
    pub skips_errors: bool,
    pub virtual_columns: Vec<i32>,
    /// The values of those settings that change how its columns are written.
    pub display_settings: Vec<(CString, CString)>,
}

/// Each value is JSON text.
pub struct Row {
    pub tenant: Option<String>,
    pub columns: Vec<String>,
    pub key: Vec<String>,
}

#[derive(Clone)]
pub struct RowEvent {
    pub is_deletion: bool,
    pub tenant: Option<String>,
    pub event_type: String,
    pub data: String,
    pub previous: Option<String>,
    pub subject: Option<String>,
}

impl Watch {
    /// A key that is not sent as a column must not leave as the subject either.
    pub fn shows_key(&self) -> bool {
        self.key.iter().all(|key| self.columns.iter().any(|(column, _)| column == key))
    }

    /// Brokers are given this, so it must not tell a hidden key.
    pub fn ordering_key<'a>(&self, event: &'a RowEvent) -> Option<Cow<'a, str>> {
        let subject = event.subject.as_deref()?;
        let hashed = || hex::encode(&mac::<Hmac<Sha256>>(self.key_salt.as_bytes(), [subject.as_bytes()])[..16]);
        Some(if self.shows_key() { subject.into() } else { hashed().into() })
    }

    fn object(&self, row: &Row, is_wanted: impl Fn(usize) -> bool) -> String {
        let members = self.columns.iter().zip(&row.columns).enumerate().filter(|(index, _)| is_wanted(*index));
        Json::Object(members.map(|(_, ((_, name), value))| Member::new(name, Json::Text(value))).collect()).to_string()
    }

    fn subject(&self, row: &Row) -> Option<String> {
        let unquoted = |json: &String| {
            let text = json.starts_with('"').then(|| serde_json::from_str(json).ok());
            text.flatten().unwrap_or_else(|| json.clone())
        };
        let key = (!row.key.is_empty()).then(|| row.key.iter().map(unquoted).collect::<Vec<String>>().join(","))?;
        Some(stored_subject(format!("{}:{key}", self.event_prefix)))
    }

    fn event(&self, verb: &str, row: &Row, previous: Option<String>) -> RowEvent {
        RowEvent {
            is_deletion: verb == "deleted",
            tenant: self.tenant_id.clone().or_else(|| row.tenant.clone()),
            event_type: format!("{}.{verb}", self.event_prefix),
            data: self.object(row, |_| true),
            previous,
            subject: self.subject(row),
        }
    }

    pub fn snapshot(&self, row: &Row) -> RowEvent {
        self.event("snapshot", row, None)
    }

    pub fn events(&self, old: Option<&Row>, new: Option<&Row>) -> Vec<RowEvent> {
        // An event has one ordering key, so it cannot follow those of the old key and precede those of the new.
        let is_same_row = |old: &Row, new: &Row| old.tenant == new.tenant && (old.key == new.key || !self.shows_key());
        match old.zip(new).filter(|(old, new)| is_same_row(old, new)) {
            Some((old, new)) if old.columns == new.columns => Vec::new(),
            Some((old, new)) => {
                vec![self.event(
                    "updated",
                    new,
                    Some(self.object(old, |index| old.columns[index] != new.columns[index])),
                )]
            }
            None => [("deleted", old), ("created", new)]
                .into_iter()
                .filter_map(|(verb, row)| Some(self.event(verb, row?, None)))
                .collect(),
        }
    }

    pub fn tenant_of<'a>(&self, event: &'a RowEvent) -> Result<&'a str> {
        event.tenant.as_deref().ok_or_else(|| match self.tenant_column {
            Some(_) => Code::InvalidSend
                .error("its tenant is NULL", "Give the row a tenant, or watch with on_error => 'skip'."),
            None => Code::InvalidSend
                .error("its tenant column has been dropped", "Call watch_table again, or unwatch_table."),
        })
    }
}
