//! The table of jobs. All of this needs the owner's rights.

pub mod backfill;
pub mod broadcast;

use super::query;
use crate::pg::encoding::fitted;
use crate::pg::value::Value;
use crate::pg::{planner, spi};
use crate::policy::time::Time;

/// The most that one batch of a recovery looks at.
const BATCH_ROWS: i32 = 500;

/// A batch ends once its bodies have this size.
pub const BATCH_BYTES: usize = 4 << 20;

/// What one batch adds to its job's counts.
#[derive(Default)]
pub struct Progress {
    pub examined: i64,
    pub queued: i64,
    pub skipped: i64,
    /// The error of the last that was skipped for one.
    pub skipped_for: Option<String>,
}

/// A job whose row this transaction has locked.
pub struct Job {
    pub id: String,
    pub kind: String,
}

fn write<T>(sql: &'static str, arguments: &[Value], map: impl FnMut(&mut spi::Row) -> T) -> Vec<T> {
    planner::assuming_large_tables(|| spi::write(sql, arguments, map))
}

/// None if no job is open.
pub fn next_due() -> Option<Time> {
    let sql = "SELECT min(due_at) FROM hookline_internal.open_jobs";
    planner::assuming_large_tables(|| spi::read(sql, &[], |row| row.nullable())).remove(0)
}

/// One due job of each tenant, those that have waited longest first.
pub fn next_turns() -> Vec<String> {
    write(query!("control/job_turns"), &[], |row| row.take())
}

/// Commit this before the batch. False if the job has ended, or is locked.
pub fn begin_batch(id: &str) -> bool {
    write("SELECT hookline_internal.begin_batch($1)", &[Value::of(id)], |row| row.take()).remove(0)
}

pub fn note_wait(id: &str, reason: &str) {
    write("SELECT hookline_internal.note_wait($1, $2)", &[id, reason].map(Value::of), |_| ());
}

pub fn fail(id: &str, error: &str) {
    write("SELECT hookline_internal.end_job($1, 'failed', $2)", &[id, error].map(Value::of), |_| ());
}

impl Job {
    /// None if it has ended.
    pub fn lock(id: &str) -> Option<Self> {
        let sql = "SELECT id, kind FROM hookline_internal.jobs WHERE id = $1 AND outcome IS NULL FOR UPDATE";
        write(sql, &[Value::of(id)], |row| Self { id: row.take(), kind: row.take() }).pop()
    }

    /// Null before the first batch.
    pub fn place(&self) -> serde_json::Value {
        let sql = "SELECT coalesce(place, 'null') FROM hookline_internal.jobs WHERE id = $1";
        let read = |row: &mut spi::Row| serde_json::from_str(&row.take::<String>()).expect("jsonb is JSON");
        write(sql, &[Value::of(&self.id)], read).remove(0)
    }

    /// `place` is where to go on from.
    pub fn note_progress(&self, place: &serde_json::Value, progress: &Progress) {
        let [examined, queued, skipped] = [progress.examined, progress.queued, progress.skipped].map(Value::of);
        let error = Value::of(progress.skipped_for.clone().map(fitted));
        let arguments = [Value::of(&self.id), Value::jsonb(place), examined, queued, skipped, error];
        write("SELECT hookline_internal.note_progress($1, $2, $3, $4, $5, $6)", &arguments, |_| ());
    }

    pub fn succeed(&self) {
        write("SELECT hookline_internal.end_job($1, 'succeeded')", &[Value::of(&self.id)], |_| ());
    }

    pub fn recover(&self) {
        write("SELECT hookline_internal.recover_batch($1, $2)", &[Value::of(&self.id), Value::of(BATCH_ROWS)], |_| ());
    }
}
