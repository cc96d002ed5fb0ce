//! The background processes: one launcher for the cluster, and delivery workers for each database.

mod batching;
mod dispatch;
pub mod downgrader;
mod engine;
mod executor;
mod foreman;
mod handling;
mod intake;
mod janitor;
mod launcher;
mod ledger;
mod lifecycle;
mod listener_post;
mod listening;
pub mod orders;
mod outcomes;
mod pruner;
mod reading;
mod tenants;
mod tracing;
mod waiting;
mod writing;

pub use launcher::register_launcher;

use crate::policy::shard::Share;

/// As the views `workers` and `attempts` show it.
pub fn worker_name(share: Share, is_resident: bool) -> String {
    if is_resident { format!("worker {share}") } else { "process()".into() }
}
