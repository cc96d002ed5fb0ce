//! What a worker writes, gathered so that each table takes one statement.

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::Arc;

use super::counting::{self, LeftMessage, Recorded};
use super::details::{self, Details};
use super::reads::{Delivery, OutboxRow};
use crate::pg::transaction::now;
use crate::pg::value::{Tid, Value};
use crate::pg::{spi, table};
use crate::policy::delivery::circuit::Circuit;
use crate::policy::delivery::scheduler::Class;
use crate::policy::time::Time;
use crate::store::periods::Layout;
use crate::store::totals::deltas;
use crate::store::{columns, ids, query, row};
use crate::transport::attempt::Outcome;
use crate::transport::failure::Failure;
use crate::transport::sandbox;
use crate::transport::target::Target;

pub struct Attempt {
    pub target: Arc<Target>,
    pub batch_id: Option<Arc<str>>,
    pub outcome: Outcome,
}

impl Attempt {
    fn url(&self) -> &str {
        if self.outcome.is_sandboxed { sandbox::LABEL } else { &self.target.url }
    }
}

/// What `hookline_internal.erase` leaves of an error.
const ERASED: &str = "erased";

/// A batch has one response or error, which may quote any of its events.
type ErasedBatches<'a> = HashSet<&'a Arc<str>>;

/// A delivery, with the attempt that has just been made if there was one.
#[derive(Clone, Copy)]
pub struct DeliveryUpdate<'a> {
    pub delivery: &'a Delivery,
    pub attempt: Option<&'a Attempt>,
}

impl<'a> DeliveryUpdate<'a> {
    pub fn attempts(self) -> i32 {
        self.delivery.attempts + i32::from(self.attempt.is_some())
    }

    fn outcome(self) -> Option<&'a Outcome> {
        self.attempt.map(|attempt| &attempt.outcome)
    }

    fn batch_id(self) -> Option<&'a Arc<str>> {
        self.attempt?.batch_id.as_ref()
    }

    fn is_in(self, erased: &ErasedBatches) -> bool {
        self.batch_id().is_some_and(|id| erased.contains(id))
    }

    fn error_to_keep(self, is_erased: bool) -> Option<&'a str> {
        self.failure().map(|failure| if is_erased { ERASED } else { &failure.message })
    }

    pub fn failure(self) -> Option<&'a Failure> {
        self.outcome()?.failure.as_ref()
    }
}

pub struct HistoryRow<'a> {
    pub update: DeliveryUpdate<'a>,
    /// Set if the delivery ends here.
    pub status: Option<&'static str>,
    pub is_erased: bool,
    ended_at: Time,
}

impl<'a> HistoryRow<'a> {
    pub fn new(update: DeliveryUpdate<'a>, status: Option<&'static str>, is_erased: bool) -> Self {
        Self { update, status, is_erased, ended_at: update.outcome().map_or_else(now, |outcome| outcome.ended_at) }
    }

    fn for_totals(&self) -> Recorded<'a> {
        let attempted = |it: &Outcome| deltas::attempted(it.started_at, it.ended_at, it.failure.is_none());
        let attempt = self.update.outcome().map(attempted);
        Recorded { delivery: self.update.delivery, ended_at: self.ended_at, attempt, status: self.status }
    }
}

/// What goes for all the rows of history in one write.
struct HistoryWrite<'a> {
    worker: &'a str,
    period: Option<i16>,
    erased: &'a ErasedBatches<'a>,
    has_responses: bool,
    /// An endpoint then has one row, so there is nothing to share.
    is_of_broadcast: bool,
}

impl HistoryWrite<'_> {
    fn is_erased(&self, row: &HistoryRow) -> bool {
        row.is_erased || row.update.is_in(self.erased)
    }

    /// Only a success has any, so that what reads failures needs no join.
    fn details<'a>(&self, id: &'a str, row: &HistoryRow<'a>) -> Option<Details<'a>> {
        let (delivery, attempt) = (row.update.delivery, row.update.attempt.filter(|_| !self.is_of_broadcast)?);
        let is_whole_success = attempt.outcome.failure.is_none() && self.has_responses && !self.is_erased(row);
        Details::of(id, &delivery.tenant, &delivery.endpoint_id, attempt.url(), &attempt.outcome)
            .filter(|_| is_whole_success)
    }

    fn values(&self, id: &str, row: &HistoryRow, details_hash: Option<i16>) -> table::Row<'static, 25> {
        let (update, delivery, outcome) = (row.update, row.update.delivery, row.update.outcome());
        let is_erased = self.is_erased(row);
        let response = outcome.filter(|_| self.has_responses && !is_erased);
        let unshared = update.attempt.filter(|_| details_hash.is_none());
        let headers = response.and_then(|outcome| outcome.response_headers.as_ref());
        row![
            c"id": id,
            c"delivery_id": delivery.id(),
            c"tenant_id": &delivery.tenant,
            c"endpoint_id": &delivery.endpoint_id,
            c"message_id": &delivery.message_id,
            c"event_type": &delivery.event_type,
            c"replay_of": &delivery.replay_of,
            c"created_at": delivery.created_at,
            c"status": row.status,
            c"attempts": update.attempts(),
            c"number": update.attempt.map(|_| update.attempts()),
            c"started_at": outcome.map(|outcome| outcome.started_at),
            c"ended_at": row.ended_at,
            c"url": unshared.map(Attempt::url),
            c"status_code": unshared.and_then(|attempt| attempt.outcome.status).map(i32::from),
            c"error_kind": update.failure().map(|failure| failure.kind.name()),
            c"error": update.error_to_keep(is_erased),
            c"is_error_public": update.failure().map(|failure| failure.is_public),
            c"remote_addr": unshared.and_then(|attempt| attempt.outcome.remote_addr.as_ref()),
            c"response_headers": headers.map(|headers| match details_hash {
                Some(_) => ["{", &headers.others, "}"].concat(),
                None => headers.to_json(),
            }),
            c"response_body": response.and_then(|outcome| outcome.response_body.as_deref()),
            c"batch_id": update.batch_id(),
            c"worker": details_hash.is_none().then_some(self.worker),
            c"details_hash": details_hash,
            c"period": self.period,
        ]
    }

    fn insert(&self, table: &CStr, rows: &[HistoryRow], meanwhile: &mut dyn FnMut()) {
        // In the order of their deliveries' ids, the indexes on those fill their pages.
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|row| row.update.delivery.ulid);
        let ids: Vec<_> = rows.iter().map(|_| ids::new_id("att")).collect();
        let details: Vec<_> = ids.iter().zip(&rows).map(|(id, row)| self.details(id, row)).collect();
        let hashes = details::share(&details, self.worker);
        let values = ids.iter().zip(&rows).zip(hashes).map(|((id, row), hash)| self.values(id, row, hash));
        table::insert_many(table, values, meanwhile);
    }
}

#[derive(Default)]
pub struct Rows<'a> {
    pub parked: Vec<Tid>,
    pub superseded: Vec<Tid>,
    pub out_of_outbox: Vec<Tid>,
    /// Their claims have deleted these already.
    pub taken: Vec<&'a OutboxRow>,
    pub partly_written: Vec<Tid>,
    pub out_of_queue: Vec<Tid>,
    /// With no time, a delivery waits to become the head of its ordering key.
    pub queued: Vec<(DeliveryUpdate<'a>, Option<Time>)>,
    pub rescheduled: Vec<(Tid, DeliveryUpdate<'a>, Time)>,
    pub history: Vec<HistoryRow<'a>>,
    /// Cancelled while the request that succeeded was under way. `history` has that attempt.
    pub succeeded_late: Vec<&'a Delivery>,
    /// Most of them are a broadcast's.
    pub is_of_broadcast: bool,
}

fn execute_for(tids: &[Tid], sql: &'static str) {
    if !tids.is_empty() {
        spi::execute(sql, &[Value::array(tids)]);
    }
}

impl Rows<'_> {
    pub fn write(&self, worker: &str, has_responses: bool, meanwhile: &mut dyn FnMut()) {
        let erased = self.history.iter().filter(|row| row.is_erased).filter_map(|row| row.update.batch_id()).collect();
        execute_for(&self.parked, query!("delivery/park"));
        execute_for(&self.superseded, query!("delivery/queue_corrections"));
        let mut fanned_out = counting::take_from_outbox(&self.out_of_outbox);
        fanned_out.extend(self.taken.iter().copied().filter_map(LeftMessage::of));
        execute_for(&self.partly_written, query!("delivery/mark_partly_written"));
        execute_for(&self.out_of_queue, "DELETE FROM hookline_internal.queue WHERE ctid = ANY ($1)");
        if !self.rescheduled.is_empty() {
            let arguments = columns!(self.rescheduled, |(tid, update, due_at)| [
                tid,
                due_at,
                update.attempts(),
                update.error_to_keep(update.is_in(&erased))
            ]);
            spi::execute(query!("delivery/reschedule"), &arguments);
        }
        if !self.queued.is_empty() {
            self.write_queue(&erased, meanwhile);
        }
        let layout = Layout::current();
        if !self.history.is_empty() {
            let (period, is_of_broadcast) = (layout.period, self.is_of_broadcast);
            let write = HistoryWrite { worker, period, erased: &erased, has_responses, is_of_broadcast };
            write.insert(&layout.table("history"), &self.history, meanwhile);
        }
        layout.extend_time_indexes();
        counting::count(&fanned_out, self.history.iter().map(HistoryRow::for_totals), self.is_of_broadcast);
        if !self.succeeded_late.is_empty() {
            let arguments = columns!(self.succeeded_late, |delivery| [&delivery.tenant, delivery.id()]);
            spi::execute(query!("delivery/undo_cancel"), &arguments);
        }
    }

    fn write_queue(&self, erased: &ErasedBatches, meanwhile: &mut dyn FnMut()) {
        let values = |(update, due_at): &(DeliveryUpdate, Option<Time>)| {
            let delivery = update.delivery;
            row![
                c"id": delivery.id(),
                c"tenant_id": &delivery.tenant,
                c"endpoint_id": &delivery.endpoint_id,
                c"message_id": &delivery.message_id,
                c"event_type": &delivery.event_type,
                c"ordering_key": &delivery.ordering_key,
                c"seq": delivery.position.seq,
                c"created_at": delivery.created_at,
                c"body_bytes": delivery.body_bytes as i32,
                c"due_at": due_at,
                c"attempts": update.attempts(),
                c"last_error": update.error_to_keep(update.is_in(erased)),
                c"is_test": (delivery.position.class != Class::Bulk).then_some(false),
            ]
        };
        table::insert_many(c"queue", self.queued.iter().map(values), meanwhile);
    }
}

/// An endpoint as it was when something was learned of it.
#[derive(Clone)]
pub struct EndpointKey {
    pub tenant: Arc<str>,
    pub id: Arc<str>,
    pub epoch: i64,
}

pub fn save_health(circuits: &[&(EndpointKey, Circuit)]) {
    if circuits.is_empty() {
        return;
    }
    let arguments = columns!(circuits, |(endpoint, circuit)| [
        &endpoint.tenant,
        &endpoint.id,
        endpoint.epoch,
        circuit.consecutive_failures as i32,
        circuit.failing_since,
        circuit.open_until,
        circuit.failed_probes as i32,
        circuit.failed_at,
        circuit.throttle.map(|throttle| throttle.asked_at),
        circuit.throttle.map(|throttle| throttle.held_until),
        circuit.throttle.map(|throttle| throttle.slowed_until()),
        circuit.throttle.map(|throttle| throttle.gap.as_micros() as i64),
    ]);
    spi::execute(query!("delivery/save_health"), &arguments);
}

/// False if the endpoint is locked.
pub fn auto_disable(endpoint: &EndpointKey, reason: &str) -> bool {
    let arguments =
        [Value::of(&endpoint.tenant), Value::of(&endpoint.id), Value::of(endpoint.epoch), Value::of(reason)];
    spi::write(query!("delivery/auto_disable"), &arguments, |row| row.take()).remove(0)
}

#[derive(Clone)]
pub struct OperationalEvent {
    pub tenant: Arc<str>,
    pub endpoint_id: Arc<str>,
    pub kind: &'static str,
    pub data: serde_json::Value,
}

pub fn emit(events: &[OperationalEvent]) {
    if !events.is_empty() {
        let arguments =
            columns!(events, |event| [&event.tenant, &event.endpoint_id, event.kind, event.data.to_string()]);
        spi::execute(query!("delivery/emit_events"), &arguments);
    }
}
