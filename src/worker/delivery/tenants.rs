//! The tenants that a worker has in memory, with their endpoints.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use slotmap::SecondaryMap;

use super::lower_bounds::LowerBounds;
use super::request::Scheduler;
use super::waiting::{Alarms, Line};
use crate::pg::shmem::debts::{Debtor, with_debt};
use crate::pg::units::DatabaseUnits;
use crate::policy::delivery::batch::BatchRules;
use crate::policy::delivery::circuit::Circuit;
use crate::policy::delivery::cursor::Cursor;
use crate::policy::delivery::pull::is_pull;
use crate::policy::delivery::retry::RetryPolicy;
use crate::policy::delivery::scheduler::{Gate, GroupId, LaneId, LaneRules, Position};
use crate::policy::endpoint::presence::Presence;
use crate::policy::endpoint::stored_options::{EndpointRow, StoredOptions};
use crate::policy::endpoint::{Status, Subscription};
use crate::policy::event::holds::Holds;
use crate::policy::event::payload::Shape;
use crate::policy::options::Units;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::delivery::endpoints::Revision;
use crate::store::delivery::reads::{self, Delivery, OutboxRow, QueueRange};
use crate::store::delivery::results::EndpointKey;
use crate::transport::target::Target;

/// Tenants and endpoints together. Beyond this, idle ones are dropped from memory.
const MAX_KEPT: usize = 16_000;
/// Of tenants that were loaded for a change, and have had no turn since.
const KEPT_NEWCOMERS: usize = 512;
/// Beyond this, one that is still busy is no longer waited for.
const MAX_NEWCOMERS: usize = 4096;
/// Up to so many are quick to load again, and to search.
const FEW_ENDPOINTS: usize = 8;
/// Beyond this, it pays to ask first which of them have rows in the queue.
const MANY_ENDPOINTS: usize = 64;
/// A larger step of the clock ends the worker.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct Endpoint {
    pub key: EndpointKey,
    /// With the generation of the settings that it was read under.
    pub revision: (u64, Revision),
    pub target: Arc<Target>,
    pub subscription: Subscription,
    pub presence: Presence,
    pub timeout: Option<Duration>,
    pub retry_policy: Option<RetryPolicy>,
    pub version: Option<Arc<str>>,
    pub shape: Option<Arc<Shape>>,
    pub batch: Option<BatchRules>,
    pub is_pulled: bool,
    holds: Holds,
    rules: LaneRules,
}

impl Endpoint {
    pub fn read(
        tenant: &Arc<str>,
        row: EndpointRow,
        revision: (u64, Revision),
        settings: &Settings,
        now: Time,
    ) -> Self {
        let (stored, options) = StoredOptions::read(row, &settings.thin_fields, &DatabaseUnits);
        let StoredOptions { subscription, rate, retry_policy, shape, batch, fault } = options;
        let is_pulled = is_pull(&stored.destination);
        let gate = match stored.status {
            _ if is_pulled => Gate::Closed,
            Status::Enabled if settings.require_verified_endpoints && stored.verified_at.is_none() => Gate::TestsOnly,
            Status::Enabled => Gate::Open,
            Status::Paused | Status::Disabled => Gate::Closed,
        };
        Self {
            key: EndpointKey { tenant: tenant.clone(), id: stored.id.as_str().into(), epoch: stored.health_epoch },
            revision,
            target: Arc::new(Target::new(&stored, now).with_fault(fault)),
            timeout: stored.timeout.as_ref().and_then(|timeout| DatabaseUnits.duration(timeout)),
            retry_policy,
            is_pulled,
            rules: LaneRules {
                gate,
                max_in_flight: stored.max_in_flight.unwrap_or(settings.max_in_flight) as usize,
                rate,
            },
            version: stored.version.as_deref().map(Arc::from),
            shape,
            batch,
            holds: settings.holds.clone(),
            subscription,
            presence: stored.presence,
        }
    }

    /// Whether `hold_events` keeps it from going.
    pub fn is_held(&self, delivery: &Delivery) -> bool {
        self.holds.find(&delivery.tenant, &delivery.event_type, delivery.is_test()).is_some()
    }

    /// Where its lane goes on after a change that made nothing due before `since`, so as not to pass held rows again.
    fn resume_at(&self, first: &Delivery, cursor: Option<Position>, since: Time) -> Position {
        if !self.is_held(first) {
            return first.position;
        }
        let changed = Position { due_at: since - CLOCK_SLACK, seq: i64::MIN, ..first.position };
        cursor.map_or(changed, |cursor| cursor.min(changed)).max(first.position)
    }

    pub fn queue_range(&self, from: Option<Position>, rows: usize) -> QueueRange {
        QueueRange { tenant: self.key.tenant.clone(), endpoint_id: self.key.id.clone(), from, rows }
    }
}

/// A tenant's endpoints, as of one loading.
pub type Routes = Rc<[(LaneId, Rc<Endpoint>)]>;

/// A tenant's name, and its endpoints with their stored circuits.
pub type LoadedTenant = (Arc<str>, Vec<(Rc<Endpoint>, Circuit)>);

pub struct Tenant {
    group: GroupId,
    routes: Routes,
    revision: u64,
    /// Empty if there are few.
    lanes_by_id: HashMap<Arc<str>, LaneId>,
    /// It has had more than a broadcast's message.
    is_regular: bool,
    /// Its lanes are closed until it is loaded again.
    is_stale: bool,
    /// Since it was loaded, nobody else has made a delivery due before this.
    changed_since: Time,
    cursor: Cursor,
    /// The unread rows of its outbox are all a job's up to here.
    bulk_until: Cursor,
    read_at: Time,
    /// Outbox rows that have been read and not yet deleted.
    unsettled: ahash::HashSet<i64>,
}

#[derive(Default)]
pub struct Tenants {
    by_name: HashMap<Arc<str>, Tenant>,
    /// A lane that is missing here belongs to a deleted endpoint.
    endpoints: SecondaryMap<LaneId, Rc<Endpoint>>,
    /// In the order of their first loads. Most go again soon, so that a broadcast does not push out those that send.
    newcomers: VecDeque<Arc<str>>,
    to_load: Line,
    /// When tenants that were dropped from memory have a retry due.
    reloads: Alarms,
    /// When each tenant's next scheduled message is due.
    releases: Alarms,
    /// These are loaded again once the chores that were read of them are done.
    with_more_chores: Vec<Arc<str>>,
    /// Their results cannot be written, so their lanes stay closed.
    stopped: HashSet<Arc<str>>,
    lower_bounds: LowerBounds,
    kept_after_eviction: usize,
}

impl Tenant {
    pub fn group(&self) -> GroupId {
        self.group
    }

    pub fn lanes(&self) -> impl ExactSizeIterator<Item = LaneId> {
        self.routes.iter().map(|(lane, _)| *lane)
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn uses_tls(&self) -> bool {
        self.routes.iter().any(|(_, endpoint)| endpoint.target.url.starts_with("https:"))
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn bulk_until(&self) -> Cursor {
        self.bulk_until
    }

    pub fn read_at(&self) -> Time {
        self.read_at
    }

    pub fn unsettled(&self) -> &ahash::HashSet<i64> {
        &self.unsettled
    }

    /// Whether dropping it would lose nothing but when its lanes have a retry due.
    fn is_idle(&self, scheduler: &Scheduler, now: Time) -> bool {
        let is_idle = |lane| scheduler.is_at_rest(lane, now) && scheduler.load_at(lane).is_none_or(|at| at > now);
        !scheduler.has_in_flight(self.group) && self.unsettled.is_empty() && self.lanes().all(is_idle)
    }

    fn close(&mut self, changed_since: Time, scheduler: &mut Scheduler) {
        (self.is_stale, self.changed_since) = (true, self.changed_since.min(changed_since));
        self.lanes().for_each(|lane| scheduler.close(lane));
    }
}

impl Tenants {
    pub fn get(&self, name: &str) -> Option<&Tenant> {
        self.by_name.get(name)
    }

    /// For one whose turn it is.
    pub fn loaded(&self, name: &str) -> &Tenant {
        self.get(name).expect("a tenant is loaded before its turn")
    }

    fn loaded_mut(&mut self, name: &str) -> &mut Tenant {
        self.by_name.get_mut(name).expect("a tenant is kept from its turn until its rows are settled")
    }

    /// None if it has been deleted.
    pub fn endpoint(&self, lane: LaneId) -> Option<&Endpoint> {
        self.endpoints.get(lane).map(Rc::as_ref)
    }

    pub fn lower_bounds(&self) -> &LowerBounds {
        &self.lower_bounds
    }

    pub fn lower_bounds_mut(&mut self) -> &mut LowerBounds {
        &mut self.lower_bounds
    }

    pub fn note_outbox_read(&mut self, name: &str, cursor: Cursor, now: Time) {
        let tenant = self.loaded_mut(name);
        (tenant.cursor, tenant.read_at) = (cursor, now);
    }

    pub fn note_bulk_until(&mut self, name: &str, cursor: Cursor) {
        self.loaded_mut(name).bulk_until = cursor;
    }

    pub fn note_regular(&mut self, name: &str) {
        self.loaded_mut(name).is_regular = true;
    }

    pub fn note_unsettled(&mut self, row: &OutboxRow) {
        let tenant = self.loaded_mut(&row.tenant);
        tenant.is_regular |= !row.is_bulk;
        tenant.unsettled.insert(row.seq);
    }

    pub fn note_settled(&mut self, row: &OutboxRow) {
        let unsettled = &mut self.loaded_mut(&row.tenant).unsettled;
        unsettled.remove(&row.seq);
        if unsettled.is_empty() {
            unsettled.shrink_to(4);
        }
    }

    pub fn ask_to_load(&mut self, name: Arc<str>) {
        self.to_load.join(name);
    }

    pub fn waiting_to_load(&self) -> usize {
        self.to_load.len()
    }

    pub fn load_at(&self) -> Option<Time> {
        if self.to_load.is_empty() { self.reloads.next() } else { Some(Time(0)) }
    }

    /// Up to `most` of those that have changed, and as many of those that have come due.
    pub fn take_to_load(&mut self, now: Time, most: usize) -> Vec<Arc<str>> {
        [self.to_load.take(most), self.reloads.take_due(now, most)].concat()
    }

    pub fn set_release(&mut self, name: &Arc<str>, at: Time) {
        self.releases.set(name, at);
    }

    pub fn release_at(&self) -> Option<Time> {
        self.releases.next()
    }

    pub fn take_to_release(&mut self, now: Time, most: usize) -> Vec<Arc<str>> {
        self.releases.take_due(now, most)
    }

    pub fn note_more_chores(&mut self, name: Arc<str>) {
        self.with_more_chores.push(name);
    }

    pub fn note_chores_done(&mut self, scheduler: &mut Scheduler) {
        for name in std::mem::take(&mut self.with_more_chores) {
            self.mark_changed(name, scheduler);
        }
    }

    /// Rises with each load, also one that keeps all the endpoints. None while a change awaits its load.
    pub fn revision(&self, name: &str) -> Option<u64> {
        self.by_name.get(name).filter(|tenant| !tenant.is_stale).map(|tenant| tenant.revision)
    }

    pub fn is_current(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|tenant| !tenant.is_stale)
    }

    pub fn mark_changed(&mut self, name: Arc<str>, scheduler: &mut Scheduler) {
        self.mark_changed_since(name, Time(0), scheduler);
    }

    /// For a change that has made no delivery due before `since`.
    pub fn mark_changed_since(&mut self, name: Arc<str>, since: Time, scheduler: &mut Scheduler) {
        self.by_name.get_mut(&name).into_iter().for_each(|tenant| tenant.close(since, scheduler));
        self.lower_bounds.forget(&name);
        self.to_load.join(name);
    }

    /// Those that are no longer named go on.
    pub fn set_stopped(&mut self, names: HashSet<Arc<str>>, scheduler: &mut Scheduler) {
        for name in &names ^ &self.stopped {
            self.mark_changed(name, scheduler);
        }
        self.stopped = names;
    }

    /// A search of the tables must follow, to load those that have work.
    pub fn close_all(&mut self, scheduler: &mut Scheduler) {
        self.lower_bounds = LowerBounds::default();
        for tenant in self.by_name.values_mut() {
            tenant.close(Time(0), scheduler);
            (tenant.cursor, tenant.bulk_until) = Default::default();
        }
    }

    pub fn lane_of(&self, tenant: &str, endpoint_id: &str) -> Option<LaneId> {
        let tenant = self.by_name.get(tenant)?;
        if tenant.lanes_by_id.is_empty() {
            return tenant.routes.iter().find(|(_, endpoint)| *endpoint.key.id == *endpoint_id).map(|(lane, _)| *lane);
        }
        tenant.lanes_by_id.get(endpoint_id).copied()
    }

    /// Gives tenants their endpoints, and reads where each has to go on in the queue.
    pub fn load(&mut self, tenants: Vec<LoadedTenant>, scheduler: &mut Scheduler, now: Time) {
        let mut loaded = Vec::new();
        let unknown: Vec<_> = tenants.iter().map(|(name, _)| name).filter(|name| self.get(name).is_none()).collect();
        self.newcomers.extend(unknown.iter().copied().cloned());
        let unknown_with_rows = reads::tenants_with_rows(&unknown);
        for (name, endpoints) in tenants {
            let changed_since = self.get(&name).map(|tenant| tenant.changed_since);
            let with_rows = match changed_since {
                None if !unknown_with_rows.contains(&name) => Some(HashSet::new()),
                _ => (endpoints.len() > MANY_ENDPOINTS).then(|| reads::endpoints_with_rows(&name)),
            };
            let since = changed_since.unwrap_or(Time(0));
            for (lane, circuit, was_followed) in self.replace_endpoints(&name, endpoints, scheduler) {
                let may_have_rows = with_rows.as_ref().is_none_or(|ids| ids.contains(&self.endpoints[lane].key.id));
                let since = if was_followed { since } else { Time(0) };
                loaded.push((lane, circuit, since, may_have_rows.then(|| self.endpoints[lane].queue_range(None, 1))));
            }
        }
        let ranges: Vec<_> = loaded.iter().filter_map(|(.., range)| range.clone()).collect();
        let mut found = reads::queue(&ranges).into_iter();
        for (lane, circuit, since, range) in loaded {
            let firsts = range.and_then(|_| found.next()).unwrap_or_default();
            let resume = |first: &Delivery| {
                self.endpoints[lane].resume_at(first, scheduler.next_row(lane, first.position.class), since)
            };
            let firsts: Vec<_> = firsts.iter().map(resume).collect();
            scheduler.configure(lane, self.endpoints[lane].rules, circuit, firsts, now);
            if self.stopped.contains(&self.endpoints[lane].key.tenant) {
                scheduler.close(lane);
            }
        }
    }

    /// Returns the lanes, each with its stored circuit unless the one in memory is newer, and whether its cursors have
    /// followed its rows. Pulls move those without a change.
    fn replace_endpoints(
        &mut self,
        name: &Arc<str>,
        endpoints: Vec<(Rc<Endpoint>, Circuit)>,
        scheduler: &mut Scheduler,
    ) -> Vec<(LaneId, Option<Circuit>, bool)> {
        let tenant = self.by_name.entry(name.clone()).or_insert_with(|| Tenant {
            group: scheduler.open_group(),
            routes: Routes::default(),
            revision: 0,
            lanes_by_id: HashMap::default(),
            is_regular: false,
            is_stale: true,
            changed_since: Time(0),
            cursor: Cursor::default(),
            bulk_until: Cursor::default(),
            read_at: Time(0),
            unsettled: Default::default(),
        });
        // One that was deleted and made again under the same id starts afresh.
        let identity = |endpoint: &Endpoint| (endpoint.key.id.clone(), endpoint.presence.created_seq);
        let forget = |lane| self.endpoints.remove(lane).map(|old| (identity(&old), (lane, old)));
        let mut known: HashMap<_, _> = tenant.lanes().filter_map(forget).collect();
        let mut routes = Vec::with_capacity(endpoints.len());
        let place = |(endpoint, circuit): (Rc<Endpoint>, Circuit)| {
            let (lane, is_same_epoch, was_followed) = match known.remove(&identity(&endpoint)) {
                Some((lane, old)) => (lane, old.key.epoch == endpoint.key.epoch, !old.is_pulled),
                None => {
                    let lane = scheduler.open_lane(tenant.group);
                    if endpoint.rules.rate.is_some() {
                        *scheduler.debt(lane) = with_debt(Debtor::Endpoint { id: &endpoint.key.id }, std::mem::take);
                    }
                    (lane, false, false)
                }
            };
            self.endpoints.insert(lane, endpoint.clone());
            routes.push((lane, endpoint));
            (lane, (!is_same_epoch).then_some(circuit), was_followed)
        };
        let lanes = endpoints.into_iter().map(place).collect();
        known.into_values().for_each(|(lane, _)| scheduler.retire(lane));
        let indexed = if routes.len() > FEW_ENDPOINTS { &routes[..] } else { &[] };
        tenant.lanes_by_id = indexed.iter().map(|(lane, endpoint)| (endpoint.key.id.clone(), *lane)).collect();
        (tenant.routes, tenant.is_stale, tenant.changed_since) = (routes.into(), false, Time(i64::MAX));
        tenant.revision += 1;
        lanes
    }

    /// Leaves what the endpoints owe under their rate limits to the next worker.
    pub fn hand_over_debts(&self, scheduler: &mut Scheduler, now: Time) {
        for (lane, endpoint) in &self.endpoints {
            let owed = *scheduler.debt(lane);
            if !owed.is_paid(now) {
                with_debt(Debtor::Endpoint { id: &endpoint.key.id }, |debt| *debt = owed);
            }
        }
    }

    /// Drops idle tenants, if there are too many. The scheduler must have expired what was ready at deleted endpoints.
    pub fn evict(&mut self, scheduler: &mut Scheduler, now: Time) {
        // One whose turn is over goes at once, while the processor still has it in its cache.
        while let Some(first) = self.newcomers.front() {
            let tenant = self.get(first);
            if self.newcomers.len() <= KEPT_NEWCOMERS
                && tenant.is_some_and(|it| !it.is_regular && it.read_at == Time(0))
            {
                break;
            }
            let is_passing = |tenant: &&Tenant| {
                !tenant.is_regular
                    && tenant.routes.len() <= FEW_ENDPOINTS
                    && tenant.lanes().all(|lane| scheduler.load_at(lane).is_none())
            };
            let is_idle = tenant.filter(is_passing).map(|tenant| tenant.is_idle(scheduler, now));
            if is_idle == Some(false) && self.newcomers.len() <= MAX_NEWCOMERS {
                break;
            }
            let name = self.newcomers.pop_front().filter(|_| is_idle == Some(true));
            name.into_iter().for_each(|name| self.remove(&name, scheduler));
        }
        if self.by_name.len() + self.endpoints.len() > MAX_KEPT.max(self.kept_after_eviction * 2) {
            let idle = self.by_name.iter().filter(|(_, tenant)| tenant.is_idle(scheduler, now));
            idle.map(|(name, _)| name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.remove(name, scheduler));
            self.kept_after_eviction = self.by_name.len() + self.endpoints.len();
        }
    }

    fn remove(&mut self, name: &Arc<str>, scheduler: &mut Scheduler) {
        let Some(tenant) = self.by_name.remove(name) else { return };
        for lane in tenant.lanes() {
            scheduler.load_at(lane).into_iter().for_each(|at| self.reloads.set(name, at));
            scheduler.retire(lane);
            self.endpoints.remove(lane);
        }
        scheduler.close_group(tenant.group);
    }
}
