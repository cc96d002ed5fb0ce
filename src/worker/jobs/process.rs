//! The process that runs jobs, a batch at a time. It ends when none is due, so it holds a worker slot only meanwhile.

use std::time::{Duration, Instant};

use pgrx::pg_sys::Oid;

use super::{backfill, broadcast};
use crate::pg::background::{self, Child, worker_entry};
use crate::pg::encoding::fitted;
use crate::pg::scoped_settings::with_settings;
use crate::pg::transaction::{self, now};
use crate::pg::{allocator, catalog, gucs, locks, process, report, sandbox};
use crate::policy::error::{Code, Result as Checked};
use crate::policy::time::Time;
use crate::store::control::Control;
use crate::store::jobs::{self, Job};
use crate::worker::session::{self, NotDone, Purpose};

/// A batch that takes longer ends the process, which frees its locks whatever a user's cast does.
const BATCH_LIMIT: Duration = Duration::from_secs(10);
/// For a longer wait it gives its slot back.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// For jobs that are due and locked.
const LEAST_WAIT: Duration = Duration::from_millis(5);

worker_entry!("hookline_jobs_main" => main);

/// None if no worker slot is free.
pub fn start(extension: Oid) -> Option<Child> {
    Child::start(
        "hookline jobs",
        "hookline jobs",
        "hookline_jobs_main",
        [catalog::database().into(), extension.into(), 0, 0],
    )
}

fn run_batch(job: &Job) -> Checked<()> {
    match job.kind.as_str() {
        "recover" => job.recover(),
        "backfill" => backfill::run_batch(job)?,
        "broadcast" => broadcast::run_batch(job)?,
        _ => return Err(Code::NotSupported.error("this version has no such kind of job", "Upgrade Hookline.")),
    }
    Ok(())
}

fn may_run() -> bool {
    let control = Control::read();
    !control.is_paused && !control.home.is_paused_copy()
}

/// Returns whether there was a batch.
fn take_turn(extension: Oid, id: &str) -> Result<bool, NotDone> {
    if !session::transact(extension, || may_run() && jobs::begin_batch(id))? {
        return Ok(false);
    }
    let batch = || {
        // If a crash or a failover lost the batch after its events had left, they would be made again under new ids.
        transaction::commit_synchronously();
        // Other tenants' jobs wait for as long as this one does.
        let done = with_settings(&[(c"lock_timeout".into(), c"50ms".into())], || {
            sandbox::within(BATCH_LIMIT, || Job::lock(id).iter().try_for_each(run_batch))
        });
        done.unwrap_or_else(|error| report::raise(&error));
    };
    let done = session::transact_unless_refused(extension, batch);
    sandbox::release_session_locks();
    match done {
        Ok(Ok(())) => {}
        Ok(Err(error)) => session::transact(extension, || jobs::fail(id, &fitted(error)))?,
        Err(NotDone::Failed(cause)) => {
            session::transact(extension, || jobs::note_wait(id, &fitted(format!("another try, after: {cause}"))))?;
        }
        Err(cause) => return Err(cause),
    }
    Ok(true)
}

/// When the first job on this node is due, if jobs `may_run`.
pub fn next_due(extension: Oid, may_run: fn() -> bool) -> Result<Option<Time>, NotDone> {
    let in_store = || session::transact(extension, || jobs::next_due().filter(|_| may_run()));
    Ok(session::in_each_store(extension, in_store)?.into_iter().flatten().min())
}

fn must_stop() -> bool {
    background::follow_reload();
    !gucs::ENABLED.get() || locks::is_database_wanted(catalog::database())
}

fn serve(extension: Oid) -> Result<(), NotDone> {
    session::begin(Purpose::OwnQueries).map_err(NotDone::Failed)?;
    let mut worked_at = Instant::now();
    while !must_stop() {
        session::in_each_store(extension, || {
            for id in session::transact(extension, jobs::next_turns)? {
                let began_at = Instant::now();
                if !must_stop() && take_turn(extension, &id)? {
                    worked_at = Instant::now();
                    // Lets in those who wait for its locks, and leaves the processor to others for a fifth of the time.
                    process::wait(None, began_at.elapsed() / 4);
                }
            }
            Ok(())
        })?;
        transaction::report_statistics();
        let Some(due_at) = next_due(extension, may_run)? else { break };
        let (wait, idle) = (due_at.since(now()), worked_at.elapsed());
        if wait + idle > LONGEST_WAIT {
            break;
        }
        process::wait(None, if idle > LEAST_WAIT { wait.max(LEAST_WAIT) } else { wait });
    }
    Ok(())
}

fn main() {
    let [database, extension, ..] = background::my_arguments();
    allocator::use_mimalloc();
    sandbox::connect(database.into());
    if let Err(NotDone::Failed(problem)) = serve(extension.into()) {
        report::log(&format!("hookline jobs stop for now: {problem}"));
    }
}
