//! The delivery worker, which owns a share of the tenants of one database.

pub mod assignment;
mod backoff;
mod batching;
mod clock_steps;
mod configuration;
mod dispatch;
mod draft;
mod engine;
mod failing;
mod fan_out;
mod function_calls;
mod held_rows;
mod idleness;
mod intake;
mod isolation;
mod loader;
mod lower_bounds;
mod networks;
mod notifier;
mod ordering_keys;
mod outcomes;
mod process;
mod read;
mod request;
mod search;
mod sending;
mod shards;
mod side_tasks;
mod streak;
mod tenants;
mod totals;
mod tracing;
mod unwritten;
mod verifier;
mod waiting;
mod work;
mod write;

use crate::policy::delivery::shard::Share;

/// As the views `workers` and `attempts` show it.
pub fn worker_name(share: Share, is_resident: bool) -> String {
    if is_resident { format!("worker {share}") } else { "process()".into() }
}
