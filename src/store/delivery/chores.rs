//! A worker's upkeep: the heads of ordering keys, orphaned deliveries, scheduled messages and change notices.

use std::collections::HashMap;
use std::sync::Arc;

use super::reads::{Delivery, by_place, class};
use crate::pg::value::Value;
use crate::pg::{spi, table};
use crate::policy::delivery::scheduler::Position;
use crate::policy::time::Time;
use crate::store::{columns, query};

/// In one transaction, which other tenants' results share.
const MAX_CANCELS: i64 = 500;
const SMALL_QUEUE_PAGES: u32 = 128;

/// With an ordering key, see that it has a head. Without, cancel what is queued for deleted endpoints.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chore {
    pub tenant: Arc<str>,
    pub endpoint_id: Option<Arc<str>>,
    pub ordering_key: Option<Arc<str>>,
    /// Of its row, if it has one.
    pub seq: Option<i64>,
}

/// A key at one endpoint.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OrderingKey {
    pub tenant: Arc<str>,
    endpoint_id: Arc<str>,
    key: Arc<str>,
}

impl OrderingKey {
    pub fn new(tenant: &Arc<str>, endpoint_id: &Arc<str>, key: &Arc<str>) -> Self {
        Self { tenant: tenant.clone(), endpoint_id: endpoint_id.clone(), key: key.clone() }
    }

    pub fn of(Delivery { tenant, endpoint_id, ordering_key, .. }: &Delivery) -> Option<Self> {
        Some(Self::new(tenant, endpoint_id, ordering_key.as_ref()?))
    }
}

impl Chore {
    pub fn key(&self) -> Option<OrderingKey> {
        let (endpoint_id, key) = self.endpoint_id.clone().zip(self.ordering_key.clone())?;
        Some(OrderingKey { tenant: self.tenant.clone(), endpoint_id, key })
    }
}

/// A scheduled message's due time and seq.
pub type ScheduledPlace = (Time, i64);

pub fn read(tenants: &[Arc<str>], most_for_each: usize) -> Vec<Vec<Chore>> {
    if table::pages(c"chores") == 0 {
        return vec![Vec::new(); tenants.len()];
    }
    let arguments = [Value::array(tenants), Value::of(most_for_each as i32)];
    by_place(query!("delivery/read_chores"), tenants.len(), &arguments, |place, row| Chore {
        tenant: tenants[place].clone(),
        seq: row.nullable(),
        endpoint_id: row.nullable(),
        ordering_key: row.nullable(),
    })
}

/// The places of the keys that have a row in the queue. Each comes with a seq that none of its deliveries is below.
pub fn with_deliveries(keys: &[(&OrderingKey, i64)]) -> Vec<usize> {
    if keys.is_empty() {
        return Vec::new();
    }
    let arguments =
        columns!(keys, |(key, least)| [&key.tenant, &key.endpoint_id, &key.key, (*least > i64::MIN).then_some(*least)]);
    spi::read(query!("delivery/keys_with_deliveries"), &arguments, |row| row.take::<i32>() as usize)
}

/// None if the queue is too large to ask, as the search passes all of the tenant's rows that an old snapshot keeps.
pub fn has_queued_keys(tenant: &Arc<str>) -> Option<bool> {
    let ask = || !spi::read(query!("delivery/has_queued_keys"), &[Value::of(tenant)], |_| ()).is_empty();
    (table::pages(c"queue") <= SMALL_QUEUE_PAGES).then(ask)
}

#[derive(Default)]
pub struct ChoresDone {
    pub heads: Vec<(Chore, Position)>,
    /// Their next delivery is locked, or there is more to cancel. Each has a row by now, so a restart does not forget it.
    pub postponed: Vec<Chore>,
}

/// No delivery of a key has a seq below the one in `least_seqs`. A chore `must_wait` if its key has a head without a row.
pub fn carry_out(
    mut chores: Vec<Chore>,
    least_seqs: &HashMap<OrderingKey, i64>,
    must_wait: impl Fn(&Chore) -> bool,
    now: Time,
) -> ChoresDone {
    let mut done = ChoresDone::default();
    chores.sort();
    chores.dedup();
    done.postponed.extend(chores.extract_if(.., |chore| must_wait(chore)).map(saved));
    let (keys, orphans): (Vec<_>, Vec<_>) = chores.into_iter().partition(|chore| chore.ordering_key.is_some());
    let (mut finished, mut allowance) = (Vec::new(), MAX_CANCELS);
    for chore in orphans {
        let arguments = [Value::of(&chore.tenant), Value::of(&chore.endpoint_id), Value::of(allowance)];
        allowance -= spi::write(query!("delivery/cancel_orphans"), &arguments, |row| row.take::<i64>()).remove(0);
        if allowance > 0 { finished.push(chore) } else { done.postponed.push(saved(chore)) }
    }
    let (mut next_in_line, mut heads) = (vec![None; keys.len()], Vec::new());
    if !keys.is_empty() {
        let least_seq = |chore: &Chore| chore.key().and_then(|key| least_seqs.get(&key).copied()).unwrap_or(i64::MIN);
        let arguments =
            columns!(keys, |chore| [&chore.tenant, &chore.endpoint_id, &chore.ordering_key, least_seq(chore)]);
        spi::write(query!("delivery/lock_heads"), &arguments, |row| {
            let place = row.take::<i32>() as usize;
            next_in_line[place] = Some((
                Position { class: class(row), due_at: now, seq: row.take() },
                row.nullable::<crate::pg::value::Tid>(),
            ));
        });
    }
    for (chore, next) in keys.into_iter().zip(next_in_line) {
        match next {
            Some((_, None)) => done.postponed.push(saved(chore)),
            Some((position, Some(tid))) => {
                heads.push(tid);
                done.heads.push((chore.clone(), position));
                finished.push(chore);
            }
            None => finished.push(chore),
        }
    }
    if !heads.is_empty() {
        spi::execute(
            "UPDATE hookline_internal.queue SET due_at = $2 WHERE ctid = ANY ($1)",
            &[Value::array(heads), Value::of(now)],
        );
    }
    finished.retain(|chore| chore.seq.is_some());
    if !finished.is_empty() {
        spi::execute(query!("delivery/delete_chores"), &columns!(finished, |chore| [&chore.tenant, chore.seq]));
    }
    done
}

/// For any backend. It must see all that the worker has queued, whatever the caller's isolation level.
pub fn drop_idle(tenant: &str) {
    let mut after = i64::MIN;
    loop {
        let arguments = [Value::of(tenant), Value::of(after)];
        let idle = spi::read_latest(query!("delivery/idle_chores"), &arguments, |row| row.take::<i64>());
        let Some(&last) = idle.last() else { return };
        spi::execute(query!("delivery/delete_chores"), &columns!(idle, |seq| [tenant, seq]));
        after = last;
    }
}

fn saved(chore: Chore) -> Chore {
    let insert =
        "INSERT INTO hookline_internal.chores (tenant_id, endpoint_id, ordering_key) VALUES ($1, $2, $3) RETURNING seq";
    let arguments = [Value::of(&chore.tenant), Value::of(&chore.endpoint_id), Value::of(&chore.ordering_key)];
    Chore { seq: chore.seq.or_else(|| spi::write(insert, &arguments, |row| row.take()).pop()), ..chore }
}

/// For each tenant, its first scheduled message from that place on.
pub fn next_scheduled(from: &[(&Arc<str>, ScheduledPlace)]) -> Vec<Option<ScheduledPlace>> {
    if table::pages(c"scheduled") == 0 {
        return vec![None; from.len()];
    }
    let arguments = columns!(from, |(tenant, (due_at, seq))| [tenant, due_at, seq]);
    spi::read(query!("delivery/next_scheduled"), &arguments, |row| row.nullable().zip(row.nullable()))
}

/// Moves due messages to the outbox. Returns how many, and the first that is left.
pub fn release_scheduled(
    tenant: &Arc<str>,
    from: ScheduledPlace,
    now: Time,
    most: usize,
) -> (usize, Option<ScheduledPlace>) {
    let arguments = [Value::of(tenant), Value::of(now), Value::of(most as i32), Value::of(from.0), Value::of(from.1)];
    let released = spi::write(query!("delivery/release_scheduled"), &arguments, |_| ()).len();
    let arguments = columns!([from], |(due_at, seq)| [tenant, due_at, seq]);
    let next = spi::write(query!("delivery/next_scheduled"), &arguments, |row| row.nullable().zip(row.nullable()));
    (released, next[0])
}

pub fn delete_changes(seqs: &[i64]) {
    if !seqs.is_empty() {
        spi::execute("DELETE FROM hookline_internal.changes WHERE seq = ANY ($1)", &[Value::array(seqs)]);
    }
}
