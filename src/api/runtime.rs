//! What the views learn from shared memory and the GUCs.

use serde_json::json;

use crate::pg::call::Call;
use crate::pg::registry::{self, State, Worker};
use crate::pg::value::Value;
use crate::pg::{commit, encoding, gucs, report, transaction};
use crate::policy::error::Result;
use crate::server_config;
use crate::store::control::VERSION;
use crate::store::ids::format_id;
use crate::worker::worker_name;

fn describe(worker: &Worker) -> serde_json::Value {
    let counts = worker.status.counts;
    json!({
        "name": worker_name(worker.share, worker.is_resident),
        "pid": worker.pid,
        "state": match worker.status.state {
            State::Running => "running",
            State::Paused => "paused",
            State::Restored => "restored",
            State::OutdatedSchema => "outdated_schema",
            State::Failing => "failing",
        },
        "started_at": worker.started_at,
        "heartbeat_at": worker.status.heartbeat_at,
        "in_flight": worker.in_flight.len(),
        "dispatched": counts.dispatched,
        "attempted": counts.attempted,
        "succeeded": counts.succeeded,
        "failed": counts.failed,
        "last_error": worker.last_error.as_deref().map(encoding::storable),
    })
}

fn listener_state() -> std::result::Result<String, String> {
    match server_config::listener_place()? {
        None => Ok("the listener is off".into()),
        Some(_) if transaction::is_standby() => Ok("this is a standby: the listener starts when it is promoted".into()),
        Some((address, database)) => {
            registry::listener_problem().map_or(Ok(format!("listening on {address} for the database {database}")), Err)
        }
    }
}

pub fn runtime(_: &Call) -> Result<Value> {
    let (launcher_seen, out_of_slots) = registry::launcher_state();
    let problem =
        server_config::network().and_then(|network| network.check_files().map_err(|failure| failure.message)).err();
    let listener = listener_state();
    Ok(Value::json(&json!({
        "version": VERSION,
        "preloaded": registry::is_preloaded(),
        "enabled": gucs::ENABLED.get(),
        "workers_wanted": gucs::WORKERS.get(),
        "out_of_slots": out_of_slots,
        "launcher_seen": launcher_seen,
        "configuration_problem": problem.as_deref().map(encoding::storable),
        "listener": {"ok": listener.is_ok(), "detail": encoding::storable(listener.as_ref().unwrap_or_else(|problem| problem))},
        "workers": registry::workers().iter().map(describe).collect::<Vec<_>>(),
    })))
}

pub fn in_flight(_: &Call) -> Result<Value> {
    Ok(Value::array(
        registry::workers().iter().flat_map(|worker| &worker.in_flight).map(|ulid| format_id("dlv", *ulid)),
    ))
}

pub fn installed(_: &Call) -> Result<Value> {
    if !registry::is_preloaded() {
        report::warn(
            "hookline is not in shared_preload_libraries, so events will be stored but not delivered",
            "Add hookline to shared_preload_libraries and restart, or call hookline.process() regularly.",
        );
    }
    commit::wake_all();
    Ok(Value::VOID)
}
