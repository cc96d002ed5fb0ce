//! The ordering keys of the messages that a worker has read and not yet written.
//!
//! A message *leads* its key if nothing of that key was in memory or in the queue when it was read. Its deliveries then go
//! from memory like any other, and count as the key's heads until they are written.

use std::sync::Arc;

use ahash::{HashMap, HashSet, HashSetExt};

use super::request::FanOutId;
use super::tenants::Tenants;
use crate::pg::transaction::Commit;
use crate::store::delivery::chores::{self, OrderingKey};
use crate::store::delivery::reads::{Message, OutboxRow};

/// The queue is asked for each endpoint that might get the message.
const MAX_ENDPOINTS: usize = 8;
/// From so many of a tenant's in one read, it pays to ask first whether it has any in the queue.
const MANY_KEYS: usize = 32;
const MAX_UNFLUSHED: usize = 16_000;

/// A tenant, and one of its ordering keys.
pub type TenantKey = (Arc<str>, Arc<str>);

#[derive(Clone, Copy)]
pub struct Leader {
    pub seq: i64,
    /// None until it has been offered.
    pub fan_out: Option<FanOutId>,
}

#[derive(Default)]
struct InMemory {
    messages: usize,
    leader: Option<Leader>,
}

#[derive(Default)]
pub struct OrderingKeys {
    in_memory: HashMap<TenantKey, InMemory>,
    /// The last commit that had results with a key.
    last_results: Option<Commit>,
    /// Hashes of the keys whose results may not be on disk. None while those may be an earlier worker's.
    unflushed: Option<HashSet<u64>>,
}

impl OrderingKeys {
    pub fn leader(&self, key: &TenantKey) -> Option<Leader> {
        self.in_memory.get(key)?.leader
    }

    /// Returns whether each message leads its key. Each must go on to a fan-out, with no query in between.
    pub fn note_read(&mut self, rows: &[OutboxRow], messages: &[Option<Message>], tenants: &mut Tenants) -> Vec<bool> {
        let keyed = rows.iter().zip(messages).enumerate().filter_map(|(place, (row, message))| {
            let message = message.as_ref()?;
            Some((place, (row.tenant.clone(), message.ordering_key.clone()?), message.audience.endpoint_id.as_deref()))
        });
        let (keyed, mut leads) = (Vec::from_iter(keyed), vec![false; rows.len()]);
        let owners: Vec<_> = keyed.iter().map(|(_, (tenant, _), _)| tenant).collect();
        for burst in owners.chunk_by(PartialEq::eq).filter(|burst| burst.len() >= MANY_KEYS) {
            tenants.lower_bounds_mut().look_for_keys(burst[0]);
        }
        let (mut seen, mut asked) = (HashSet::with_capacity(keyed.len()), Vec::new());
        for (place, key @ (tenant, name), only) in &keyed {
            let routes = tenants.loaded(tenant).routes().iter();
            let ids = routes.map(|(_, endpoint)| &endpoint.key.id).filter(|id| only.is_none_or(|only| only == &***id));
            leads[*place] = seen.insert(key)
                && self.unflushed.is_some()
                && !self.in_memory.contains_key(key)
                && ids.clone().nth(MAX_ENDPOINTS).is_none();
            let at_endpoints = ids.map(|id| (*place, OrderingKey::new(tenant, id, name)));
            let at_endpoints = at_endpoints.filter(|(_, key)| tenants.lower_bounds().may_be_queued(key));
            asked.extend(leads[*place].then_some(at_endpoints).into_iter().flatten());
        }
        let bounds = tenants.lower_bounds_mut();
        let from: Vec<_> = asked.iter().map(|(_, key)| (key, bounds.of_key(key))).collect();
        chores::with_deliveries(&from).into_iter().for_each(|found| leads[asked[found].0] = false);
        asked
            .iter()
            .filter(|(place, _)| leads[*place])
            .for_each(|(place, key)| bounds.raise_key(key, rows[*place].seq));

        let is_unflushed =
            |key| self.unflushed.as_ref().is_some_and(|keys| keys.contains(&keys.hasher().hash_one(key)));
        if keyed.iter().any(|(place, key, _)| leads[*place] && is_unflushed(key)) {
            self.flush();
        }
        for (place, key, _) in keyed {
            let in_memory = self.in_memory.entry(key).or_default();
            in_memory.messages += 1;
            if leads[place] {
                in_memory.leader = Some(Leader { seq: rows[place].seq, fan_out: None });
            }
        }
        leads
    }

    /// Returns the fan-out of the key's leader, if that is an earlier one.
    pub fn note_offered(&mut self, key: &TenantKey, seq: i64, id: FanOutId) -> Option<FanOutId> {
        let leader = self.in_memory.get_mut(key)?.leader.as_mut()?;
        if leader.seq == seq { leader.fan_out.replace(id) } else { leader.fan_out }
    }

    pub fn note_settled(&mut self, key: &TenantKey, seq: i64) {
        let in_memory = self.in_memory.get_mut(key).expect("it was noted when it was read");
        in_memory.leader.take_if(|leader| leader.seq == seq);
        in_memory.messages -= 1;
        if in_memory.messages == 0 {
            self.in_memory.remove(key);
        }
    }

    /// For results that have just been committed.
    pub fn note_results<'a>(&mut self, keys: impl Iterator<Item = (&'a Arc<str>, &'a Arc<str>)>) {
        for key in keys {
            self.last_results = Some(Commit::last());
            if let Some(keys) = &mut self.unflushed {
                keys.insert(keys.hasher().hash_one(key));
            }
        }
        if self.unflushed.as_ref().is_some_and(|keys| keys.len() > MAX_UNFLUSHED) {
            self.flush();
        }
    }

    /// If a crash lost a result after its successor had gone out, it would be sent again, out of order.
    /// The first call must follow a commit.
    pub fn flush(&mut self) {
        self.last_results.get_or_insert_with(Commit::last).flush();
        self.unflushed.get_or_insert_default().clear();
    }
}
