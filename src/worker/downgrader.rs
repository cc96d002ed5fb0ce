//! Hands downgrades to an executor process.

use std::hash::Hash;

use bytes::Bytes;

use super::errands::{Errands, Lapse};
use super::executor::{self, Answer, Task};
use crate::policy::payload::Payload;
use crate::policy::settings::Settings;
use crate::policy::time::{Time, describe};
use crate::policy::versions::UserFunction;

/// Enough to keep the executor busy while the worker is in a transaction.
const MAX_SENT: usize = 128;

/// Each key is kept with the names of its functions.
pub struct Downgrader<L, K>(Errands<L, (K, String)>);

impl<L: Copy + Eq + Hash, K> Default for Downgrader<L, K> {
    fn default() -> Self {
        Self(Errands::new(executor::start, MAX_SENT))
    }
}

fn explain(lapse: Lapse, functions: &str) -> String {
    match lapse {
        Lapse::NoSlot => "no background worker slot is free to run the downgrade; raise max_worker_processes".into(),
        Lapse::TimedOut(limit) => {
            format!("the downgrade {functions} failed: it timed out after {} (function_timeout)", describe(limit))
        }
        Lapse::ProcessEnded => format!("the downgrade {functions} failed: its process ended; see the server log"),
    }
}

impl<L: Copy + Eq + Hash, K> Downgrader<L, K> {
    pub fn submit(&mut self, line: L, key: K, functions: Vec<UserFunction>, payload: &Payload, settings: &Settings) {
        let names = functions.iter().map(|function| function.name.as_str()).collect::<Vec<_>>().join(", ");
        let task = Task {
            functions,
            event_type: payload.event_type.to_string(),
            is_enveloped: payload.is_enveloped,
            body: String::from_utf8_lossy(&payload.body).into(),
            time_limit: settings.function_timeout,
            // jsonb's spacing alone makes a body longer.
            max_bytes: settings.max_payload_bytes.max(payload.body.len() * 2),
        };
        self.0.submit(line, (key, names), &task, task.time_limit);
    }

    /// Call this whenever the latch has been set, and a few times a second.
    pub fn poll(&mut self, now: Time) -> Vec<(K, Result<Bytes, String>)> {
        let read = |((key, names), result): ((K, String), Result<Answer, Lapse>)| {
            (key, result.unwrap_or_else(|lapse| Err(explain(lapse, &names))).map(Bytes::from))
        };
        self.0.poll(now).into_iter().map(read).collect()
    }
}
