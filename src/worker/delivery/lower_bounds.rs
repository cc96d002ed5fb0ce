//! Where the live rows of an ordering key, and a tenant's scheduled messages, begin.
//!
//! An old snapshot keeps every deleted row in the indexes, so a search from the start would pass all that were ever
//! there. Only a worker adds such rows without a change of the tenant, which makes it forget the tenant's bounds.

use std::sync::Arc;

use ahash::HashMap;

use crate::policy::time::Time;
use crate::store::delivery::chores::{self, OrderingKey, ScheduledPlace};

/// Forgetting costs one search from the start.
const MAX_KEPT: usize = 10_000;

#[derive(Default)]
struct Bounds {
    keys: HashMap<OrderingKey, i64>,
    /// Whether `keys` has every key that has a row in the queue. None until the queue has been asked.
    has_all_keys: Option<bool>,
    scheduled: Option<ScheduledPlace>,
}

#[derive(Default)]
pub struct LowerBounds {
    by_tenant: HashMap<Arc<str>, Bounds>,
    /// Tenants and keys together.
    kept: usize,
}

impl LowerBounds {
    /// No delivery of the key has a lower seq.
    pub fn of_key(&self, key: &OrderingKey) -> i64 {
        self.by_tenant.get(&key.tenant).and_then(|bounds| bounds.keys.get(key)).copied().unwrap_or(i64::MIN)
    }

    /// False only if the key has no row in the queue.
    pub fn may_be_queued(&self, key: &OrderingKey) -> bool {
        let bounds = self.by_tenant.get(&key.tenant);
        bounds.is_none_or(|bounds| bounds.has_all_keys != Some(true) || bounds.keys.contains_key(key))
    }

    /// Asks once whether the tenant has any key in the queue. If not, only those that get a bound later can be there.
    pub fn look_for_keys(&mut self, tenant: &Arc<str>) {
        let bounds = self.room_for(tenant);
        bounds.has_all_keys = bounds.has_all_keys.or_else(|| chores::has_queued_keys(tenant).map(|has_any| !has_any));
    }

    pub fn of_scheduled(&self, tenant: &str) -> ScheduledPlace {
        self.by_tenant.get(tenant).and_then(|bounds| bounds.scheduled).unwrap_or((Time(0), i64::MIN))
    }

    pub fn set_key(&mut self, key: OrderingKey, seq: i64) {
        let is_new = self.room_for(&key.tenant).keys.insert(key, seq).is_none();
        self.kept += usize::from(is_new);
    }

    /// For a key that has nothing in the queue. One without a bound needs none.
    pub fn raise_key(&mut self, key: &OrderingKey, seq: i64) {
        if let Some(bound) = self.by_tenant.get_mut(&key.tenant).and_then(|bounds| bounds.keys.get_mut(key)) {
            *bound = seq;
        }
    }

    pub fn set_scheduled(&mut self, tenant: &Arc<str>, place: ScheduledPlace) {
        self.room_for(tenant).scheduled = Some(place);
    }

    pub fn note_parked(&mut self, tenant: &str, place: ScheduledPlace) {
        if let Some(bound) = self.by_tenant.get_mut(tenant).and_then(|bounds| bounds.scheduled.as_mut()) {
            *bound = place.min(*bound);
        }
    }

    pub fn forget(&mut self, tenant: &str) {
        self.kept -= self.by_tenant.remove(tenant).map_or(0, |bounds| 1 + bounds.keys.len());
    }

    fn room_for(&mut self, tenant: &Arc<str>) -> &mut Bounds {
        if self.kept >= MAX_KEPT {
            *self = Self::default();
        }
        self.by_tenant.entry(tenant.clone()).or_insert_with(|| {
            self.kept += 1;
            Bounds::default()
        })
    }
}
