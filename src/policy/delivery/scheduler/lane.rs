//! What the scheduler knows of one endpoint.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use slotmap::new_key_type;

use super::backlog::{Backlog, Class, Position};
use super::slots::{FEW_IN_FLIGHT, Priority, Urgency};
use crate::policy::delivery::circuit::Circuit;
use crate::policy::delivery::rate::{Debt, Rate};
use crate::policy::delivery::throttle::{Pace, Throttle};
use crate::policy::time::Time;

/// How long an answer vouches for an endpoint.
const TRUST: Duration = Duration::from_secs(2);
/// How long bulk work goes through the queue after a delivery has waited too long in memory.
const BEHIND: Duration = Duration::from_secs(2);
/// Results that may await their write before the lane stops, beyond those in flight.
const MAX_UNRECORDED: usize = 1024;

new_key_type! {
    pub struct GroupId;
    pub struct LaneId;
}

/// What the scheduler needs to know of a request.
pub trait Schedulable {
    fn position(&self) -> Position;
    fn body_bytes(&self) -> usize;
    fn ordering_key(&self) -> Option<&Arc<str>>;

    /// Whether it comes of a message for so many endpoints that they are offered a slice at a time.
    fn is_of_slice(&self) -> bool {
        false
    }

    /// The other deliveries of a batch, by seq and with their ordering keys. Each is recorded on its own.
    fn rest_of_batch(&self) -> impl Iterator<Item = (i64, Option<&Arc<str>>)> {
        std::iter::empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Open,
    TestsOnly,
    Closed,
}

impl Gate {
    fn lets_through(self, class: Class) -> bool {
        self == Self::Open || self == Self::TestsOnly && class == Class::Test
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LaneRules {
    pub gate: Gate,
    pub max_in_flight: usize,
    pub rate: Option<Rate>,
}

/// A batch of live rows waits for so many more rows or bytes, but no longer than until then.
#[derive(Clone, Copy)]
pub struct Gathering {
    pub until: Time,
    pub rows: usize,
    pub bytes: usize,
}

pub struct Ready<J> {
    pub request: J,
    pub expires: Time,
    /// Whether it has a row in the queue, and so can simply be forgotten.
    pub stored: bool,
}

pub struct Lane<J> {
    pub group: GroupId,
    pub rules: LaneRules,
    pub circuit: Circuit,
    pub probing: bool,
    pub debt: Debt,
    pub pace: Pace,
    pub ready: VecDeque<Ready<J>>,
    pub stored_ready: usize,
    pub in_flight: usize,
    /// The deliveries in memory, by seq and with their ordering keys, from ready until recorded.
    held: HashMap<i64, Option<Arc<str>>>,
    /// The same for those that ride in a batch behind its first.
    rest_of_batch: HashMap<i64, Option<Arc<str>>>,
    /// The ordering keys of those, each with the successor that was passed over for it.
    busy_keys: HashMap<Arc<str>, Option<Position>>,
    pub backlog: Backlog,
    /// The class of the last load.
    pub loading: Class,
    pub gathering: Option<Gathering>,
    /// The size of the last body seen, as a guess at the next.
    pub body_bytes: usize,
    /// Due live rows wait in the queue, so fresh deliveries must line up behind them.
    pub congested: bool,
    pub fell_behind_at: Time,
    pub finished_since_load: usize,
    pub answered_at: Option<Time>,
    pub timed_out: bool,
    pub alarm: Option<Time>,
    pub retired: bool,
}

impl<J: Schedulable> Lane<J> {
    pub fn new(group: GroupId) -> Self {
        Self {
            group,
            rules: LaneRules { gate: Gate::Closed, max_in_flight: 0, rate: None },
            circuit: Circuit::default(),
            probing: false,
            debt: Debt::default(),
            pace: Pace::default(),
            ready: VecDeque::new(),
            stored_ready: 0,
            in_flight: 0,
            held: HashMap::default(),
            rest_of_batch: HashMap::default(),
            busy_keys: HashMap::default(),
            gathering: None,
            backlog: Backlog::default(),
            loading: Class::Live,
            body_bytes: 0,
            congested: false,
            fell_behind_at: Time(0),
            finished_since_load: 0,
            answered_at: None,
            timed_out: false,
            alarm: None,
            retired: false,
        }
    }

    fn throttle(&self, class: Class) -> Option<Throttle> {
        self.circuit.throttle.filter(|_| class != Class::Test)
    }

    /// Whether a rate limit or a throttle decides when live work goes.
    pub fn is_paced(&self, now: Time) -> bool {
        self.rules.rate.is_some() || self.circuit.throttle.is_some_and(|throttle| now < throttle.slowed_until())
    }

    /// Until when the endpoint's health lets no such request go.
    fn held_until(&self, class: Class) -> Time {
        let hold = self.throttle(class).map(|throttle| throttle.held_until);
        self.circuit.open_until.filter(|_| class != Class::Test).max(hold).unwrap_or_default()
    }

    /// When that, the rate limit and a throttle will next let one go.
    pub fn not_before(&self, class: Class) -> Time {
        let rate = self.rules.rate.map(|rate| self.debt.next_allowed(rate));
        let pace = self.throttle(class).map(|throttle| self.pace.next_allowed(throttle));
        rate.max(pace).unwrap_or_default().max(self.held_until(class))
    }

    fn class_load_at(&self, class: Class) -> Option<Time> {
        let next = self.backlog.next(class).filter(|_| self.rules.gate.lets_through(class))?;
        let gathering = self.gathering.filter(|_| class == Class::Live);
        Some(next.due_at.max(self.not_before(class)).max(gathering.map_or(Time(0), |gathering| gathering.until)))
    }

    /// When to look at the queue next.
    pub fn load_at(&self) -> Option<Time> {
        Class::ALL.into_iter().filter_map(|class| self.class_load_at(class)).min()
    }

    /// Where to read the queue now, if anywhere, and how many rows the endpoint's own limits have room for.
    pub fn next_load(&self, now: Time) -> Option<(Position, usize)> {
        let (from, most) = self.backlog.choose(|class| self.class_load_at(class).is_some_and(|at| at <= now), now)?;
        let soon = self.finished_since_load.min(self.rules.max_in_flight);
        Some((from, self.room(from.class, now, soon).min(most)))
    }

    /// `rest` is the first row that the last load left.
    pub fn note_loaded(&mut self, rest: Option<Position>, now: Time) {
        self.backlog.set_next(self.loading, rest);
        if self.loading == Class::Live {
            self.gathering = None;
        }
        self.congested = self.gathering.is_none() && self.backlog.is_due(Class::Live, now);
    }

    /// Whether rows are due that only rate or concurrency limits hold back.
    pub fn has_due_rows(&self, now: Time) -> bool {
        let may_go = |class| self.rules.gate.lets_through(class) && self.held_until(class) <= now;
        Class::ALL.into_iter().any(|class| may_go(class) && self.backlog.is_due(class, now))
    }

    /// Whether a fresh delivery may skip the queue.
    pub fn flows(&self, now: Time) -> bool {
        // Under a rate limit it would take each turn before a row could be read for it.
        let is_others_turn =
            self.backlog.is_due(Class::Test, now) || self.is_paced(now) && self.backlog.owed_to_bulk(now) > 0;
        let is_held = self.circuit.open_until.is_some() || self.held_until(Class::Live) > now;
        self.rules.gate == Gate::Open && !self.congested && !is_held && !is_others_turn
    }

    /// Whether bulk work may skip the queue too. In memory, nothing can pass it.
    pub fn keeps_up(&self, now: Time) -> bool {
        !self.is_paced(now) && now.since(self.fell_behind_at) >= BEHIND
    }

    /// Counts a request against the endpoint's limits. Returns whether it is the circuit's probe.
    pub fn note_start(&mut self, class: Class, now: Time) -> bool {
        let is_probe = self.needs_probe(class);
        self.in_flight += 1;
        self.probing |= is_probe;
        self.backlog.note_start(class, now);
        self.pace.note_start(self.throttle(class), now);
        if let Some(rate) = self.rules.rate {
            self.debt.spend(rate, now);
        }
        is_probe
    }

    fn needs_probe(&self, class: Class) -> bool {
        class != Class::Test && self.circuit.open_until.is_some()
    }

    /// How many requests the endpoint's own limits let start, if `soon` of those in flight had ended.
    pub fn room(&self, class: Class, now: Time, soon: usize) -> usize {
        if !self.rules.gate.lets_through(class) || self.not_before(class) > now {
            return 0;
        }
        let unrecorded = self.held.len() - self.ready.len();
        let by_writes = (self.rules.max_in_flight + MAX_UNRECORDED).saturating_sub(unrecorded);
        let by_circuit = if self.needs_probe(class) { usize::from(!self.probing) } else { usize::MAX };
        let by_rate = self.rules.rate.map_or(usize::MAX, |rate| self.debt.allowance(rate, now));
        let by_pace = self.throttle(class).map_or(usize::MAX, |throttle| self.pace.allowance(throttle, now));
        let by_concurrency = (self.rules.max_in_flight + soon).saturating_sub(self.in_flight);
        by_concurrency.min(by_writes).min(by_circuit).min(by_rate).min(by_pace)
    }

    pub fn answered_within(&self, period: Duration, now: Time) -> bool {
        !self.timed_out && self.answered_at.is_some_and(|at| now.since(at) < period)
    }

    pub fn is_silent(&self, now: Time) -> bool {
        !self.answered_within(TRUST, now)
    }

    /// The priority of the next request, or with `ahead` that of a later one.
    pub fn priority(&self, class: Class, tenant_in_flight: usize, ahead: usize, now: Time) -> Priority {
        match (self.is_silent(now), tenant_in_flight + ahead, self.in_flight + ahead) {
            (false, 0, _) => Priority::TenantsFirst,
            (false, 1..FEW_IN_FLIGHT, _) => Priority::TenantsFew,
            (false, ..) => Priority::Answering,
            // Each request of a broadcast is its tenant's first, and they must not take the slots that are kept.
            (true, 0, _) if !self.timed_out && class == Class::Bulk => Priority::Answering,
            (true, 0, _) if !self.timed_out => Priority::TenantsFirst,
            (true, _, 0) => Priority::SilentFirst,
            (true, ..) => Priority::SilentExtra,
        }
    }

    pub fn urgency(&self, class: Class, tenant_in_flight: usize, now: Time) -> Urgency {
        match class {
            Class::Bulk if self.is_silent(now) => Urgency::Cold,
            Class::Live | Class::Test if tenant_in_flight < FEW_IN_FLIGHT => Urgency::Urgent,
            _ => Urgency::Usual,
        }
    }

    pub fn rewind(&mut self, position: Position) {
        self.backlog.rewind(position);
    }

    /// False if the delivery is in memory already, or another with its ordering key is.
    pub fn admits(&mut self, position: Position, ordering_key: Option<&Arc<str>>) -> bool {
        if self.held.contains_key(&position.seq) || self.rest_of_batch.contains_key(&position.seq) {
            return false;
        }
        // The head was cancelled in flight, and its successor must still wait for it to land.
        let Some(passed_over) = ordering_key.and_then(|key| self.busy_keys.get_mut(key)) else { return true };
        // A key has one head, so one of another class has ended since.
        let earlier = passed_over.filter(|earlier| earlier.class == position.class);
        *passed_over = Some(earlier.map_or(position, |earlier| earlier.min(position)));
        false
    }

    /// The rest of its batch must have been admitted.
    pub fn hold(&mut self, request: &J) -> bool {
        if !self.admits(request.position(), request.ordering_key()) {
            return false;
        }
        // Of a batch's deliveries with one key, the first keeps it busy.
        let mut occupy =
            |key: Option<&Arc<str>>| key.filter(|key| self.busy_keys.insert((*key).clone(), None).is_none()).cloned();
        self.held.insert(request.position().seq, occupy(request.ordering_key()));
        self.rest_of_batch.extend(request.rest_of_batch().map(|(seq, key)| (seq, occupy(key))));
        true
    }

    pub fn release(&mut self, seq: i64) {
        let key = self.held.remove(&seq).or_else(|| self.rest_of_batch.remove(&seq)).flatten();
        if let Some(successor) = key.and_then(|key| self.busy_keys.remove(&key)).flatten() {
            self.rewind(successor);
        }
        if self.is_empty() {
            // Thousands of lanes would otherwise each keep the memory of their busiest moment.
            self.held.shrink_to(4);
            self.rest_of_batch.shrink_to_fit();
            self.ready.shrink_to(4);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.rest_of_batch.is_empty()
    }
}
