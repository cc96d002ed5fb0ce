//! Keeps up the totals, a short transaction at a time. A database's first delivery worker does this on the side.
//!
//! A process of its own would need a worker slot, and without one the deltas would grow without end.

use std::time::Duration;

use pgrx::pg_sys::Oid;

use crate::clock::now;
use crate::pg::{report, transaction};
use crate::policy::time::Time;
use crate::policy::totals::upkeep::Upkeep;
use crate::store::totals::folding;
use crate::worker::session;

/// Those who append deltas wake nobody.
const POLL: Duration = Duration::from_millis(500);

pub struct TotalsKeeper {
    extension: Oid,
    upkeep: Upkeep,
    look_at: Time,
    is_idle: bool,
    last_problem: Option<String>,
}

impl TotalsKeeper {
    pub fn new(extension: Oid) -> Self {
        Self { extension, upkeep: Upkeep::new(now()), look_at: Time(0), is_idle: true, last_problem: None }
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Between tasks. Otherwise the worker's tick is often enough.
    pub fn wake_at(&self) -> Option<Time> {
        (!self.is_idle).then_some(self.look_at)
    }

    pub fn step(&mut self, may_run: bool, is_delivery_quiet: bool, has_job: bool) {
        self.is_idle |= !may_run;
        let began_at = now();
        if !may_run || began_at < self.look_at {
            return;
        }
        let done = session::transact_unless_refused(self.extension, || {
            transaction::wait_briefly_for_locks();
            self.upkeep.next_task(&folding::backlog(), began_at).map(folding::carry_out)
        });
        self.is_idle = !matches!(done, Ok(Ok(Some(()))));
        if let Ok(Err(problem)) = done
            && self.last_problem.replace(problem.clone()).as_ref() != Some(&problem)
        {
            report::log(&format!("hookline worker cannot keep up the totals: {problem}"));
        }
        let took = now().since(began_at);
        self.look_at = now()
            + match (self.is_idle, is_delivery_quiet) {
                // A look is slow only behind a lock, or while an old snapshot keeps deleted deltas.
                (true, _) => (took * 20).clamp(POLL, POLL * 10),
                (false, true) => took / 2,
                // A job comes to an end, and adding up a broadcast takes longer than delivering it.
                (false, false) if has_job => took * 100,
                (false, false) => took * 3,
            };
    }
}
