//! Reads an endpoint's row for delivery. An option that does not parse must lose no event, so it is noted and left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::{StoredEndpoint, Subscription};
use crate::policy::columns::{self, Column};
use crate::policy::delivery::batch::BatchRules;
use crate::policy::delivery::rate::Rate;
use crate::policy::delivery::retry::RetryPolicy;
use crate::policy::error::{Code, Result};
use crate::policy::event::payload::Shape;
use crate::policy::event::transform::Paths;
use crate::policy::options::{Node, Units};

pub struct StoredOptions {
    pub subscription: Subscription,
    pub rate: Option<Rate>,
    pub retry_policy: Option<RetryPolicy>,
    pub shape: Option<Arc<Shape>>,
    pub batch: Option<BatchRules>,
    /// What was left out. While there is such a thing, nothing may be sent.
    pub fault: Option<String>,
}

/// The columns that parse, with defaults for the others.
pub struct EndpointRow {
    stored: StoredEndpoint,
    /// The name of one that does not.
    malformed: Option<String>,
}

fn columns_of(row: &str) -> Vec<(&str, Column<'_>)> {
    let members: BTreeMap<&str, &RawValue> = serde_json::from_str(row).expect("a row is a JSON object");
    members.into_iter().map(|(name, value)| (name, Column::json(value.get().into()))).collect()
}

impl EndpointRow {
    pub fn from_json(row: &str) -> Self {
        Self::from_columns(&columns_of(row))
    }

    pub fn from_columns(row: &[(&str, Column)]) -> Self {
        if let Ok(stored) = columns::read(row.iter().map(|(name, column)| (*name, column))) {
            return Self { stored, malformed: None };
        }
        let (mut stored, mut malformed) = (StoredEndpoint::default(), None);
        let defaults = serde_json::to_string(&stored).expect("an endpoint is JSON");
        let defaults = columns_of(&defaults);
        let mut kept: BTreeMap<_, _> = defaults.iter().map(|(name, column)| (*name, column)).collect();
        for (name, column) in row {
            let mut tried = kept.clone();
            tried.insert(name, column);
            match columns::read(tried.clone().into_iter()) {
                Ok(fuller) => (stored, kept) = (fuller, tried),
                Err(_) => malformed = Some(name.to_string()),
            }
        }
        Self { stored, malformed }
    }
}

fn noting<T>(fault: &mut Option<String>, read: Result<Option<T>>) -> Option<T> {
    read.unwrap_or_else(|error| {
        fault.get_or_insert(error.message);
        None
    })
}

impl StoredOptions {
    pub fn read(row: EndpointRow, thin_fields: &Paths, units: &dyn Units) -> (StoredEndpoint, Self) {
        let EndpointRow { stored, malformed } = row;
        let mut fault = malformed.map(|column| format!("{column} is malformed"));
        let node = |name, value| Node::new(value, name, Code::InvalidOption);
        let rate = stored.rate_limit.as_ref().map(|rate| Rate::read(&node("rate_limit", rate)));
        let retry_policy = stored.retry_policy.as_ref().map(|own| RetryPolicy::read(&node("retry_policy", own), units));
        let subscription = Subscription::new(&stored).map(Some);
        let options = Self {
            subscription: noting(&mut fault, subscription).unwrap_or_else(|| Subscription::unfiltered(&stored)),
            rate: noting(&mut fault, rate.transpose()),
            retry_policy: noting(&mut fault, retry_policy.transpose()),
            shape: noting(&mut fault, stored.shape(thin_fields)),
            batch: noting(&mut fault, stored.batch_rules(units)),
            fault: fault.map(|fault| format!("the endpoint's stored options do not parse: {fault}")),
        };
        (stored, options)
    }
}
