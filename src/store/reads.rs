//! What a worker reads. Each function is one query for many tenants or lanes, and answers in their order.

use std::sync::Arc;

use super::{columns, ids, query};
use crate::pg::value::Value;
use crate::pg::{spi, transaction};
use crate::policy::circuit::Circuit;
use crate::policy::payload::Payload;
use crate::policy::scheduler::Position;
use crate::policy::time::Time;

/// Sorts rows by their first column, which is a place among `count` requests.
pub(super) fn by_place<T>(
    sql: &'static str,
    count: usize,
    arguments: &[Value],
    mut map: impl FnMut(usize, &mut spi::Row) -> T,
) -> Vec<Vec<T>> {
    let mut answers: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    if count > 0 {
        spi::read(sql, arguments, |row| {
            let place = row.take::<i32>() as usize;
            answers[place].push(map(place, row));
        });
    }
    answers
}

fn size(row: &mut spi::Row) -> usize {
    row.take::<i32>() as usize
}

pub fn changes(after: i64, most: usize) -> Vec<(i64, Arc<str>)> {
    spi::read(query!("read_changes"), &[Value::of(after), Value::of(most as i32)], |row| (row.take(), row.take()))
}

/// Tenants with rows in the outbox or, with `any_work`, in any of the hot tables.
pub fn tenants_after(after: &str, any_work: bool, most: usize) -> Vec<Arc<str>> {
    spi::read(query!("find_tenants"), &[Value::of(after), Value::of(any_work), Value::of(most as i32)], |row| {
        row.take()
    })
}

/// Each tenant's endpoints as JSON, with their circuits.
pub fn endpoints(tenants: &[Arc<str>]) -> Vec<Vec<(String, Circuit)>> {
    let count = |row: &mut spi::Row| row.nullable::<i32>().unwrap_or(0) as u32;
    by_place(query!("read_endpoints"), tenants.len(), &[Value::array(tenants)], |_, row| {
        let (document, consecutive_failures) = (row.take(), count(row));
        (
            document,
            Circuit {
                consecutive_failures,
                failing_since: row.nullable(),
                open_until: row.nullable(),
                failed_probes: count(row),
            },
        )
    })
}

pub fn next_scheduled(tenants: &[Arc<str>]) -> Vec<Option<Time>> {
    spi::read(query!("next_scheduled"), &[Value::array(tenants)], |row| row.nullable())
}

pub struct OutboxRange {
    pub tenant: Arc<str>,
    pub after: i64,
    pub rows: usize,
}

pub struct OutboxRow {
    pub tenant: Arc<str>,
    pub seq: i64,
    pub due_at: Time,
    pub body_bytes: usize,
    pub to_park: bool,
    pub message_id: Arc<str>,
}

pub fn outbox(ranges: &[OutboxRange]) -> Vec<Vec<OutboxRow>> {
    let arguments = columns!(ranges, |range| [&range.tenant, range.after, range.rows as i32]);
    by_place(query!("read_outbox"), ranges.len(), &arguments, |place, row| OutboxRow {
        tenant: ranges[place].tenant.clone(),
        seq: row.take(),
        due_at: row.take(),
        body_bytes: size(row),
        to_park: row.take(),
        message_id: row.take(),
    })
}

pub struct QueueRange {
    pub tenant: Arc<str>,
    pub endpoint_id: Arc<str>,
    pub from: Position,
    pub rows: usize,
    pub tests_only: bool,
}

/// An open delivery, whether or not it has a row in the queue yet.
#[derive(Clone)]
pub struct Delivery {
    pub position: Position,
    pub ulid: u128,
    pub tenant: Arc<str>,
    pub endpoint_id: Arc<str>,
    pub message_id: Arc<str>,
    pub event_type: Arc<str>,
    pub ordering_key: Option<Arc<str>>,
    pub replay_of: Option<Arc<str>>,
    pub created_at: Time,
    /// Those that have been recorded.
    pub attempts: i32,
    pub body_bytes: usize,
    pub is_test: bool,
}

impl Delivery {
    pub fn id(&self) -> String {
        ids::format_id("dlv", self.ulid)
    }
}

/// Also rows that are not due yet.
pub fn queue(ranges: &[QueueRange]) -> Vec<Vec<Delivery>> {
    let arguments = columns!(ranges, |range| [
        &range.tenant,
        &range.endpoint_id,
        range.from.due_at,
        range.from.seq,
        range.rows as i32,
        range.tests_only
    ]);
    by_place(query!("read_queue"), ranges.len(), &arguments, |place, row| {
        delivery(&ranges[place].tenant, &ranges[place].endpoint_id, row)
    })
}

/// Deliveries that wait behind the heads of these keys, at the same endpoint as `head` and given its due time.
pub fn followers(head: &Delivery, keys: &[Arc<str>], most: usize) -> Vec<Delivery> {
    let (tenant, endpoint_id) = (&head.tenant, &head.endpoint_id);
    let arguments = [
        Value::of(tenant),
        Value::of(endpoint_id),
        Value::array(keys),
        Value::of(most as i32),
        Value::of(head.position.due_at),
    ];
    spi::read(query!("read_followers"), &arguments, |row| delivery(tenant, endpoint_id, row))
}

fn delivery(tenant: &Arc<str>, endpoint_id: &Arc<str>, row: &mut spi::Row) -> Delivery {
    Delivery {
        position: Position { due_at: row.take(), seq: row.take() },
        ulid: ids::ulid_of(&row.take::<String>()).expect("a delivery's id has a ULID"),
        tenant: tenant.clone(),
        endpoint_id: endpoint_id.clone(),
        message_id: row.take(),
        event_type: row.take(),
        ordering_key: row.nullable(),
        replay_of: row.nullable(),
        created_at: row.take(),
        attempts: row.take(),
        body_bytes: size(row),
        is_test: row.take(),
    }
}

#[derive(Clone)]
pub struct Message {
    pub payload: Payload,
    pub ordering_key: Option<Arc<str>>,
    /// The rank of the version that it was sent in.
    pub version: Option<i64>,
    pub traceparent: Option<Arc<str>>,
}

/// By tenant and id; None for one that is erased or gone. Returns only once their commits are on disk.
pub fn durable_messages(wanted: &[(&Arc<str>, &Arc<str>)]) -> Vec<Option<Message>> {
    let (arguments, mut writers) = (columns!(wanted, |(tenant, id)| [tenant, id]), Vec::new());
    let found = by_place(query!("read_messages"), wanted.len(), &arguments, |place, row| {
        writers.push(row.take());
        let payload = Payload {
            message_id: wanted[place].1.clone(),
            event_type: row.take(),
            created_at: row.take(),
            is_enveloped: row.take(),
            body: row.take::<Vec<u8>>().into(),
        };
        Message { payload, ordering_key: row.nullable(), version: row.nullable(), traceparent: row.nullable() }
    });
    transaction::make_durable(writers.into_iter());
    found.into_iter().map(|mut messages| messages.pop()).collect()
}
