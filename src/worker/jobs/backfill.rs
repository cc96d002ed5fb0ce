//! One batch of a backfill. Its rows stay locked until it commits, so each snapshot has its true place among its row's events.

use std::ffi::CString;
use std::time::{Duration, Instant};

use crate::pg::scope::{self, Scope};
use crate::pg::scoped_settings::with_settings;
use crate::pg::text_length::text_length;
use crate::pg::{sandbox, spi};
use crate::policy::error::{Code, Error, Result};
use crate::policy::event::row_event::{Row, RowEvent, Watch};
use crate::policy::settings::MAX_PAYLOAD_BYTES;
use crate::store::jobs::backfill::{Backfill, TableQuery, parse_key};
use crate::store::jobs::{self, BATCH_BYTES, Job, Progress};
use crate::store::messages::{self, Event};
use crate::store::watches;

/// For turning rows into JSON, which a user's cast can make slow.
const READ_TIME: Duration = Duration::from_millis(25);
const BATCH_ROWS: i32 = 1000;
/// Each takes a query of its own.
const DISTRIBUTED_ROWS: i32 = 64;
const LOCKED_ROW: &str = "a transaction that has locked a row";

/// The rows up to the first that is locked, or until the batch is full.
#[derive(Default)]
struct Page {
    snapshots: Vec<Result<RowEvent>>,
    /// The key of the last row, as JSON, and how many rows of any tenant lead up to it.
    reached: Option<(String, i64)>,
    bytes: usize,
    began_at: Option<Instant>,
    is_closed: bool,
}

fn read_json(row: &mut spi::Row) -> Result<String> {
    let value = row.value();
    if text_length(value, MAX_PAYLOAD_BYTES) > MAX_PAYLOAD_BYTES {
        return Err(Code::PayloadTooLarge.error("a column is larger than 16 MB as JSON", "Watch fewer columns."));
    }
    let not_utf8 = |_| Code::InvalidPayload.error("a column is not valid UTF-8", "Correct the row.");
    value.to_json().get().map_or(Ok("null".into()), String::from_utf8).map_err(not_utf8)
}

impl Page {
    fn add(&mut self, watch: &Watch, row: &mut spi::Row) {
        if self.is_closed {
            return;
        }
        let (reached, is_theirs) = ((row.take(), row.take()), row.take::<bool>());
        if is_theirs && row.nullable::<bool>().is_none() {
            self.is_closed = true;
            return;
        }
        let began_at = *self.began_at.get_or_insert_with(Instant::now);
        if is_theirs {
            let snapshot = self.read(watch, row);
            self.snapshots.push(snapshot);
        }
        self.reached = Some(reached);
        self.is_closed = self.bytes >= BATCH_BYTES || began_at.elapsed() >= READ_TIME;
    }

    fn read(&mut self, watch: &Watch, row: &mut spi::Row) -> Result<RowEvent> {
        let limit = self.bytes + MAX_PAYLOAD_BYTES * 2;
        let mut next = |_| {
            let json = read_json(row)?;
            self.bytes += json.len();
            let too_large =
                || Code::PayloadTooLarge.error("the row is larger than 16 MB as JSON", "Watch fewer columns.");
            (self.bytes <= limit).then_some(json).ok_or_else(too_large)
        };
        let columns = (0..watch.columns.len()).map(&mut next).collect::<Result<_>>()?;
        let key = (0..watch.key.len()).map(&mut next).collect::<Result<_>>()?;
        Ok(watch.snapshot(&Row { tenant: None, columns, key }))
    }
}

fn read_table<T>(watch: &Watch, query: &TableQuery, run: impl FnOnce(&TableQuery) -> T) -> T {
    // With an index on the tenant alone, sorting may be the shortest way.
    let settings = [(CString::from(c"enable_sort"), CString::from(c"on"))].into_iter();
    let settings: Vec<_> = settings.chain(watch.display_settings.iter().cloned()).collect();
    let read = || sandbox::as_table_owner(&query.owner, &query.search_path, || run(query));
    with_settings(&settings, read)
}

fn send(backfill: &Backfill, watch: &Watch, snapshots: &[Result<RowEvent>], progress: &mut Progress) -> Result<()> {
    let keyed: Vec<_> = snapshots.iter().flatten().map(|snapshot| (snapshot, watch.ordering_key(snapshot))).collect();
    let events = keyed.iter().map(|(snapshot, key)| Event {
        tenant_id: &backfill.tenant_id,
        event_type: &snapshot.event_type,
        data: &snapshot.data,
        ordering_key: key.as_deref(),
        subject: snapshot.subject.as_deref(),
        hides_subject: !watch.shows_key(),
        endpoint_id: Some(&backfill.endpoint_id),
        is_bulk: true,
        ..Event::default()
    });
    let unread = snapshots.iter().filter_map(|snapshot| snapshot.as_ref().err().cloned());
    for stored in unread.map(Err).chain(messages::store_all(&events.collect::<Vec<_>>())) {
        match stored {
            Ok(_) => progress.queued += 1,
            Err(error) => {
                let error =
                    Error { message: format!("a row of {} cannot be sent: {}", watch.table, error.message), ..error };
                if !watch.skips_errors {
                    return Err(error);
                }
                (progress.skipped, progress.skipped_for) = (progress.skipped + 1, Some(error.to_string()));
            }
        }
    }
    Ok(())
}

/// Rows beyond it come later, and have events of their own. Without this bound, a growing table might never end.
fn find_last_key(job: &Job, mut backfill: Backfill, watch: &Watch) {
    let query = TableQuery::for_key(&job.id, "last");
    let Some(last) = read_table(watch, &query, TableQuery::find_key) else { return job.succeed() };
    (backfill.place["key"], backfill.place["last"]) = (backfill.key.into(), last);
    job.note_progress(&backfill.place, &Progress::default());
}

pub fn run_batch(job: &Job) -> Result<()> {
    let Some(mut backfill) = Backfill::begin(job) else { return Ok(()) };
    let watch = watches::find(backfill.source, || None).ok_or_else(|| {
        Code::InvalidOption.error("the table is no longer watched", "Watch it, and call backfill again.")
    })?;
    if backfill.place["last"].is_null() {
        find_last_key(job, backfill, &watch);
        return Ok(());
    }
    let is_after_lock = backfill.waiting_for.as_deref() == Some(LOCKED_ROW);
    let most = if backfill.is_distributed { DISTRIBUTED_ROWS } else { BATCH_ROWS };
    let query = TableQuery::build(job, watch.columns.iter().map(|(_, name)| name), most, is_after_lock);
    let mut page = Page::default();
    if backfill.is_distributed {
        // The time goes into the calls of the nodes.
        let add = |row: &mut spi::Row| {
            page.began_at = None;
            page.add(&watch, row);
        };
        let has_stopped = read_table(&watch, &query, |query| query.run_row_by_row(add));
        page.is_closed |= has_stopped;
        let keys: Vec<_> =
            page.snapshots.iter().flatten().filter_map(|snapshot| watch.ordering_key(snapshot)).collect();
        if !backfill.await_hand_over(keys.iter().map(AsRef::as_ref)) {
            jobs::note_wait(&job.id, "a node, to forward earlier events of these rows");
            return Ok(());
        }
    } else {
        read_table(&watch, &query, |query| query.run(|row| page.add(&watch, row)));
    }
    match page.reached {
        None if page.is_closed => jobs::note_wait(&job.id, LOCKED_ROW),
        None => job.succeed(),
        Some((key, examined)) => {
            let mut progress = Progress { examined, ..Progress::default() };
            scope::within(&Scope::All, || send(&backfill, &watch, &page.snapshots, &mut progress))?;
            backfill.place["after"] = parse_key(&key);
            backfill.place.as_object_mut().expect("it has a member").remove("next");
            job.note_progress(&backfill.place, &progress);
        }
    }
    Ok(())
}
