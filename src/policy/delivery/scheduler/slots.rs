//! Shares a worker's request slots so that endpoints that hang cannot take them all.
//!
//! Nothing tells beforehand that a request will hang. So endpoints that have not answered lately may
//! together hold only part of the slots, and the last slots are kept for tenants that have next to none.

pub const BODY_BUDGET: usize = 32 << 20;
/// Bodies up to this size are limited by their count alone.
pub const SMALL_BODY: usize = 8 << 10;
/// These stand idle under a backlog, and the other slots of endpoints that answer come free all the time.
const MAX_KEPT: usize = 16;
/// A tenant with fewer requests under way has no backlog that others need to pass.
pub const FEW_IN_FLIGHT: usize = 4;

/// From the highest to the lowest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// The tenant has nothing under way.
    TenantsFirst,
    /// It has very little, and the endpoint answers. A few such that begin to hang must not take all that is kept.
    TenantsFew,
    Answering,
    /// The endpoint has not answered lately, and has nothing under way.
    SilentFirst,
    SilentExtra,
}

/// How soon a request that has its slot is to start.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Urgency {
    /// It is no bulk work, and its tenant has little under way.
    Urgent,
    #[default]
    Usual,
    /// Bulk work for an endpoint that has not answered lately.
    Cold,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub requests: usize,
    bytes: usize,
}

impl Usage {
    fn room(self, requests: usize, sixteenths_of_bytes: usize) -> usize {
        if self.bytes * 16 >= BODY_BUDGET * sixteenths_of_bytes { 0 } else { requests.saturating_sub(self.requests) }
    }

    fn less(self, other: Self) -> Self {
        Self { requests: self.requests.saturating_sub(other.requests), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub all: Usage,
    /// The part that went to endpoints that had not answered lately.
    silent: Usage,
}

impl Slots {
    /// What counts against a request of this size. Large bodies are shared by the same rules as the slots.
    pub fn against(mut self, body_bytes: usize) -> Self {
        if body_bytes <= SMALL_BODY {
            (self.all.bytes, self.silent.bytes) = (0, 0);
        }
        self
    }

    /// How many more requests with this priority may start, out of `limit` slots.
    pub fn room(&self, limit: usize, priority: Priority) -> usize {
        let kept = (limit / 16).min(MAX_KEPT);
        let shared = self.all.room(limit - kept, 15);
        let silent = |sixteenths: usize| shared.min(self.silent.room((limit * sixteenths).div_ceil(16), sixteenths));
        match priority {
            Priority::TenantsFirst => self.all.room(limit, 16),
            Priority::TenantsFew => self.all.room(limit - kept / 2, 16),
            Priority::Answering => shared,
            Priority::SilentFirst => silent(12),
            Priority::SilentExtra => silent(8),
        }
    }

    pub fn of(requests: usize, bytes: usize, silent: bool) -> Self {
        let all = Usage { requests, bytes };
        Self { all, silent: if silent { all } else { Usage::default() } }
    }

    pub fn add(&mut self, other: Self) {
        for (usage, more) in [(&mut self.all, other.all), (&mut self.silent, other.silent)] {
            usage.requests += more.requests;
            usage.bytes += more.bytes;
        }
    }

    pub fn less(self, other: Self) -> Self {
        Self { all: self.all.less(other.all), silent: self.silent.less(other.silent) }
    }
}
