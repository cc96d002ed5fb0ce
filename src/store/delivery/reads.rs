//! What a worker reads. Each function is one query for many tenants or lanes, and answers in their order.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ahash::HashMap;
use pgrx::pg_sys::TransactionId;

use crate::citus::stores::Store;
use crate::pg::value::{Tid, Value};
use crate::pg::{spi, table, transaction};
use crate::policy::delivery::scheduler::{Class, Position};
use crate::policy::event::audience::Audience;
use crate::policy::event::payload::Payload;
use crate::policy::time::Time;
use crate::store::periods::{Layout, for_period};
use crate::store::{columns, ids, query};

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
            // Many have a single row, and a vector would begin with room for four.
            if answers[place].is_empty() {
                answers[place].reserve_exact(1);
            }
            answers[place].push(map(place, row));
        });
    }
    answers
}

fn size(row: &mut spi::Row) -> usize {
    row.take::<i32>() as usize
}

pub fn changes(after: i64, most: usize) -> Vec<(i64, Arc<str>, Time)> {
    spi::read(query!("delivery/read_changes"), &[Value::of(after), Value::of(most as i32)], |row| {
        (row.take(), row.take(), row.nullable().unwrap_or_default())
    })
}

/// Tenants with rows in the outbox or, with `any_work`, in the other hot tables, and whether they have the latter.
pub fn tenants_after(after: &str, any_work: bool, most: usize) -> Vec<(Arc<str>, bool)> {
    spi::read(
        query!("delivery/find_tenants"),
        &[Value::of(after), Value::of(any_work), Value::of(most as i32)],
        |row| (row.take(), row.take()),
    )
}

/// The tenants and seqs of the outbox's first rows after that tenant's.
pub fn outbox_after(after: &str, most: usize) -> Vec<(Arc<str>, i64)> {
    spi::read(query!("delivery/scan_outbox"), &[Value::of(after), Value::of(most as i32)], |row| {
        (row.take(), row.take())
    })
}

pub fn has_fresh_after(tenant: &Arc<str>, seq: i64) -> bool {
    !spi::read(query!("delivery/has_fresh_after"), &[Value::of(tenant), Value::of(seq)], |_| ()).is_empty()
}

pub struct OutboxRange {
    pub tenant: Arc<str>,
    pub after: i64,
    pub rows: usize,
}

#[derive(Clone)]
pub struct OutboxRow {
    pub tenant: Arc<str>,
    pub address: Tid,
    pub seq: i64,
    pub due_at: Time,
    pub body_bytes: usize,
    pub to_park: bool,
    message_at: Option<Tid>,
    /// None in a row from 0.1.0.
    period: Option<i16>,
    pub message_id: Arc<str>,
    pub is_partly_written: bool,
    /// Whether the totals have its message already. A change to that gives the row another address.
    pub is_counted: bool,
    pub is_bulk: bool,
    /// For bulk work that is to go to the queue, as a fresh event waits behind it.
    pub gives_way: bool,
}

/// Stops, also within a range, once it has `most` rows.
pub fn outbox(ranges: &[OutboxRange], most: usize) -> Vec<Vec<OutboxRow>> {
    let [tenants, afters, rows] = columns!(ranges, |range| [&range.tenant, range.after, range.rows as i32]);
    let arguments = [tenants, afters, rows, Value::of(most as i32)];
    by_place(query!("delivery/read_outbox"), ranges.len(), &arguments, |place, row| OutboxRow {
        tenant: ranges[place].tenant.clone(),
        address: row.take(),
        seq: row.take(),
        due_at: row.take(),
        body_bytes: size(row),
        to_park: row.take(),
        message_at: row.nullable(),
        period: row.nullable(),
        message_id: row.take(),
        is_partly_written: row.take(),
        is_counted: row.take(),
        is_bulk: row.take(),
        gives_way: false,
    })
}

/// The endpoints whose deliveries of this message were written before the last worker stopped.
pub fn served_endpoints(row: &OutboxRow) -> HashSet<Arc<str>> {
    if !row.is_partly_written {
        return HashSet::new();
    }
    spi::read(query!("delivery/served_endpoints"), &[Value::of(&row.message_id)], |row| row.take())
        .into_iter()
        .collect()
}

pub fn tenants_with_rows(tenants: &[&Arc<str>]) -> HashSet<Arc<str>> {
    if tenants.is_empty() || table::pages(c"queue") == 0 {
        return HashSet::new();
    }
    spi::read(query!("delivery/tenants_with_rows"), &[Value::array(tenants)], |row| row.take()).into_iter().collect()
}

pub fn endpoints_with_rows(tenant: &Arc<str>) -> HashSet<Arc<str>> {
    spi::read(query!("delivery/endpoints_with_rows"), &[Value::of(tenant)], |row| row.take()).into_iter().collect()
}

#[derive(Clone)]
pub struct QueueRange {
    pub tenant: Arc<str>,
    pub endpoint_id: Arc<str>,
    /// None for the start of each class.
    pub from: Option<Position>,
    pub rows: usize,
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
}

impl Delivery {
    pub fn id(&self) -> String {
        ids::format_id("dlv", self.ulid)
    }

    pub fn is_test(&self) -> bool {
        self.position.class == Class::Test
    }
}

/// Reads the queue's column `is_test`.
pub(super) fn class(row: &mut spi::Row) -> Class {
    match row.nullable() {
        Some(true) => Class::Test,
        Some(false) => Class::Live,
        None => Class::Bulk,
    }
}

/// Also rows that are not due yet.
pub fn queue(ranges: &[QueueRange]) -> Vec<Vec<Delivery>> {
    let wants = |range: &QueueRange, class| range.from.is_none_or(|from| from.class == class);
    let arguments = columns!(ranges, |range| [
        &range.tenant,
        &range.endpoint_id,
        range.from.map_or(Time(0), |from| from.due_at),
        range.from.map_or(0, |from| from.seq),
        range.rows as i32,
        wants(range, Class::Test),
        wants(range, Class::Live),
        wants(range, Class::Bulk)
    ]);
    by_place(query!("delivery/read_queue"), ranges.len(), &arguments, |place, row| {
        delivery(&ranges[place].tenant, &ranges[place].endpoint_id, row)
    })
}

/// Deliveries that wait behind the heads of these keys, at the same endpoint as `head` and given its due time.
/// Each key comes with a seq that none of its deliveries is below.
pub fn followers(head: &Delivery, keys: &[(Arc<str>, i64)], most: usize) -> Vec<Delivery> {
    let (tenant, endpoint_id) = (&head.tenant, &head.endpoint_id);
    let arguments = [
        Value::of(tenant),
        Value::of(endpoint_id),
        Value::array(keys.iter().map(|(key, _)| key)),
        Value::of(most as i32),
        Value::of(head.position.due_at),
        Value::array(keys.iter().map(|(_, least_seq)| least_seq)),
    ];
    spi::read(query!("delivery/read_followers"), &arguments, |row| delivery(tenant, endpoint_id, row))
}

fn delivery(tenant: &Arc<str>, endpoint_id: &Arc<str>, row: &mut spi::Row) -> Delivery {
    Delivery {
        position: Position { class: class(row), due_at: row.take(), seq: row.take() },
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
    }
}

#[derive(Clone)]
pub struct Message {
    pub payload: Payload,
    pub ordering_key: Option<Arc<str>>,
    /// The rank of the version that it was sent in.
    pub version: Option<i64>,
    pub traceparent: Option<Arc<str>>,
    /// Of its send. A scheduled message's outbox row has a later one.
    pub seq: i64,
    pub audience: Audience,
}

fn message(id: &Arc<str>, row: &mut spi::Row, writers: &mut Vec<TransactionId>) -> Message {
    writers.push(row.take());
    let payload = Payload {
        message_id: id.clone(),
        event_type: row.take(),
        created_at: row.take(),
        is_enveloped: row.take(),
        body: row.take::<Vec<u8>>().into(),
        headers: row.nullable(),
    };
    Message {
        payload,
        ordering_key: row.nullable(),
        version: row.nullable(),
        traceparent: row.nullable(),
        seq: row.take(),
        audience: Audience {
            channels: row.nullable::<String>().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
            endpoint_id: row.nullable(),
        },
    }
}

/// A message in any state.
pub struct StoredMessage {
    pub message: Message,
    pub due_at: Time,
    /// Set for a test send.
    pub only_endpoint: Option<String>,
    pub is_cancelled: bool,
    pub is_erased: bool,
}

/// Unlike a worker, this also sees what its own transaction has just sent.
pub fn stored_message(tenant: &str, id: &str) -> Option<StoredMessage> {
    let read = |row: &mut spi::Row| StoredMessage {
        message: message(&id.into(), row, &mut Vec::new()),
        due_at: row.take(),
        only_endpoint: row.nullable(),
        is_cancelled: row.take(),
        is_erased: row.take(),
    };
    spi::write(query!("delivery/preview_message"), &[tenant, id].map(Value::of), read).pop()
}

/// By tenant and id; None for one that is erased or gone. Returns only once their commits are on disk.
pub fn durable_messages(wanted: &[(&Arc<str>, &Arc<str>)]) -> Vec<Option<Message>> {
    let (mut found, mut writers) = (vec![None; wanted.len()], Vec::new());
    // Most are in the current period, and a query of all periods opens each, even if it reads none.
    let period = Layout::current().period;
    let in_current = period.map(|period| for_period(query!("delivery/read_current_messages"), period));
    for sql in in_current.into_iter().chain([query!("delivery/read_messages")]) {
        let missing: Vec<_> = wanted.iter().enumerate().filter(|(place, _)| found[*place].is_none()).collect();
        if missing.is_empty() {
            break;
        }
        let [tenants, ids] = columns!(missing, |(_, (tenant, id))| [tenant, id]);
        spi::read(sql, &[tenants, ids, Value::of(period)], |row| {
            let (place, (_, id)) = missing[row.take::<i32>() as usize];
            found[place] = Some(message(id, row, &mut writers));
        });
    }
    transaction::make_durable(writers.into_iter());
    found
}

/// The same in any store. On another node, the caller's commit there puts them on disk.
pub fn durable_messages_in(store: Store, wanted: &[(&Arc<str>, &Arc<str>)]) -> Vec<Option<Message>> {
    if store == Store::Here || wanted.is_empty() {
        return durable_messages(wanted);
    }
    let ([tenants, ids], mut found) = (columns!(wanted, |(tenant, id)| [tenant, id]), vec![None; wanted.len()]);
    store.read(query!("delivery/read_messages"), &[tenants, ids, Value::of(Layout::current().period)], |row| {
        let place = row.take::<i32>() as usize;
        found[place] = Some(message(wanted[place].1, row, &mut Vec::new()));
    });
    found
}

/// The same for outbox rows, whose messages are mostly still where they were stored.
pub fn durable_messages_of(rows: &[OutboxRow]) -> Vec<Option<Message>> {
    if rows.is_empty() {
        return Vec::new();
    }
    let places: HashMap<_, _> = rows.iter().enumerate().map(|(place, row)| (row.seq, place)).collect();
    let (mut found, mut writers) = (vec![None; rows.len()], Vec::new());
    let period_of = |row: &OutboxRow| row.period.unwrap_or(0);
    for period in rows.iter().map(period_of).collect::<BTreeSet<_>>() {
        let addresses = rows.iter().filter(|row| period_of(row) == period).filter_map(|row| row.message_at);
        spi::read(for_period(query!("delivery/read_messages_at"), period), &[Value::array(addresses)], |row| {
            let (place, id) = (places.get(&row.take::<i64>()), row.take::<Arc<str>>());
            if let Some(&place) = place.filter(|place| rows[**place].message_id == id) {
                found[place] = Some(message(&rows[place].message_id, row, &mut writers));
            }
        });
    }
    transaction::make_durable(writers.into_iter());
    let (gaps, moved): (Vec<_>, Vec<_>) = (found.iter_mut().zip(rows))
        .filter(|(message, _)| message.is_none())
        .map(|(gap, row)| (gap, (&row.tenant, &row.message_id)))
        .unzip();
    gaps.into_iter().zip(durable_messages(&moved)).for_each(|(gap, message)| *gap = message);
    found
}
