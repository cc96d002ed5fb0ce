//! Decides which deliveries to read from the queue and which to start: state and time in, decisions out.
//!
//! Each endpoint is a lane, and the lanes of a tenant are a group. A delivery is held in memory only
//! from shortly before its request until its result is recorded. The rest stay in the queue table,
//! of which a lane knows only where to read next, so blocked work costs no memory and no CPU.

mod backlog;
mod bodies;
mod lane;
mod loading;
#[cfg(test)]
mod model_tests;
mod round_robin;
mod slots;

use std::collections::BTreeSet;
use std::time::Duration;

use slotmap::SlotMap;

pub use self::backlog::{Class, Position};
use self::bodies::Bodies;
pub use self::lane::{Gate, Gathering, GroupId, LaneId, LaneRules, Schedulable};
use self::lane::{Lane, Ready};
use self::round_robin::{RoundRobin, Turn};
use self::slots::Slots;
pub use self::slots::{SMALL_BODY, Urgency};
use super::circuit::{Circuit, CircuitRules};
use super::rate::Debt;
use super::throttle::Refusal;
use crate::policy::time::Time;

/// How long a delivery may wait in memory for a slot.
pub const LINGER: Duration = Duration::from_millis(100);
const WELL_FED: usize = 128;
/// While both are ready, this many other requests start for each one of a slice.
const OTHERS_FOR_EACH_OF_SLICE: usize = 2;
const MAX_READY: usize = 4096;
const MAX_READY_BYTES: usize = 16 << 20;

/// Asks for the due rows of one class of a lane, from a position on.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub lane: LaneId,
    pub from: Position,
    pub rows: usize,
    pub bytes: usize,
}

/// Held by a request in flight.
pub struct Ticket {
    lane: LaneId,
    slots: Slots,
    body_bytes: usize,
    is_probe: bool,
    is_of_slice: bool,
    pub urgency: Urgency,
    started_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Success,
    Failure,
    Timeout,
    /// The receiver asks for less, and for this wait unless it is zero.
    SlowDown(Duration),
    /// The result says nothing of the endpoint as it is now.
    Void,
}

pub struct Scheduler<J> {
    concurrency: usize,
    /// Requests in flight for each tenant.
    groups: SlotMap<GroupId, usize>,
    lanes: SlotMap<LaneId, Lane<J>>,
    slots: Slots,
    freed_since_load: Slots,
    with_ready: RoundRobin,
    with_due_rows: RoundRobin,
    /// Whether a lane that the last `loads` passed over may have room by now.
    load_again: bool,
    alarms: BTreeSet<(Time, LaneId)>,
    ready: usize,
    /// Counted apart, so that slices and other tenants' backlogs do not wait for each other.
    ready_of_slices: usize,
    in_flight_of_slices: usize,
    /// Requests that may start before the next slice. It has many lanes, so the turns at the slots alone would favour it.
    owed_by_slices: usize,
    ready_bytes: usize,
    bodies_in_flight: Bodies,
    /// Those in flight, and those that are ready.
    bodies_in_memory: Bodies,
}

impl<J: Schedulable> Scheduler<J> {
    pub fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            groups: SlotMap::default(),
            lanes: SlotMap::default(),
            slots: Slots::default(),
            freed_since_load: Slots::default(),
            with_ready: RoundRobin::default(),
            with_due_rows: RoundRobin::default(),
            load_again: false,
            alarms: BTreeSet::new(),
            ready: 0,
            ready_of_slices: 0,
            in_flight_of_slices: 0,
            owed_by_slices: 0,
            ready_bytes: 0,
            bodies_in_flight: Bodies::default(),
            bodies_in_memory: Bodies::default(),
        }
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency
    }

    pub fn set_concurrency(&mut self, concurrency: usize) {
        self.load_again |= concurrency > self.concurrency;
        self.concurrency = concurrency;
    }

    pub fn open_group(&mut self) -> GroupId {
        self.groups.insert(0)
    }

    /// For a group whose lanes are all retired and at rest.
    pub fn close_group(&mut self, group: GroupId) {
        self.groups.remove(group);
    }

    /// The lane is closed until it is configured.
    pub fn open_lane(&mut self, group: GroupId) -> LaneId {
        self.lanes.insert(Lane::new(group))
    }

    /// `firsts` has the first row of each class.
    pub fn configure(
        &mut self,
        id: LaneId,
        rules: LaneRules,
        circuit: Option<Circuit>,
        firsts: impl IntoIterator<Item = Position>,
        now: Time,
    ) {
        self.change(id, |lane| {
            if rules.rate != lane.rules.rate {
                lane.debt.cap(rules.rate, now);
            }
            (lane.rules, lane.gathering) = (rules, None);
            lane.backlog.start_over(firsts);
            lane.circuit = circuit.unwrap_or(lane.circuit);
            lane.congested = lane.backlog.is_due(Class::Live, now);
        });
    }

    /// Starts nothing more until the lane is configured again. What was ready expires.
    pub fn close(&mut self, id: LaneId) {
        self.change(id, |lane| {
            lane.rules.gate = Gate::Closed;
            lane.ready.iter_mut().for_each(|ready| ready.expires = Time(0));
        });
    }

    /// Closes the lane, and forgets it once its last result is recorded.
    pub fn retire(&mut self, id: LaneId) {
        self.close(id);
        self.change(id, |lane| lane.retired = true);
    }

    /// Takes a delivery straight from fan-out, or hands it back to be written to the queue. If it has an ordering key,
    /// that must have no earlier delivery in the queue.
    pub fn offer(&mut self, id: LaneId, request: J, now: Time) -> Result<(), J> {
        let fits = self.ready < MAX_READY && (request.body_bytes() <= SMALL_BODY || self.ready_bytes < MAX_READY_BYTES);
        let Some(lane) = self.lanes.get_mut(id) else { return Err(request) };
        let fits = fits && self.bodies_in_memory.room(lane.group, request.body_bytes()) > 0;
        let has_time = request.position().class != Class::Bulk || lane.keeps_up(now);
        if !(fits && has_time && lane.flows(now) && lane.hold(&request)) {
            return Err(request);
        }
        self.push_ready(id, Ready { request, expires: now + LINGER, stored: false });
        Ok(())
    }

    /// Tells of a row that was written to the queue, or became the head of its key.
    pub fn queued(&mut self, id: LaneId, position: Position) {
        self.change(id, |lane| lane.rewind(position));
    }

    /// Starts all that the limits allow, tenants in turn.
    pub fn start(&mut self, now: Time, mut start: impl FnMut(J, Ticket)) {
        self.with_ready.round(|id| {
            let Some(lane) = self.lanes.get_mut(id).filter(|lane| !lane.ready.is_empty()) else { return Turn::Leave };
            if self.slots.all.requests >= self.concurrency {
                return Turn::Stop;
            }
            let tenant_in_flight = &mut self.groups[lane.group];
            let body_bytes = lane.ready[0].request.body_bytes();
            let class = lane.ready[0].request.position().class;
            let may_start = lane.room(class, now, 0) > 0
                && self.bodies_in_flight.room(lane.group, body_bytes) > 0
                && self
                    .slots
                    .against(body_bytes)
                    .room(self.concurrency, lane.priority(class, *tenant_in_flight, 0, now))
                    > 0;
            // An expiry of zero marks what was read before the lane was last closed.
            let Some(Ready { request, stored, .. }) =
                lane.ready.pop_front_if(|ready| may_start && ready.expires != Time(0))
            else {
                return Turn::Passed;
            };
            lane.stored_ready -= usize::from(stored);
            self.ready -= 1;
            self.ready_of_slices -= usize::from(request.is_of_slice());
            self.in_flight_of_slices += usize::from(request.is_of_slice());
            self.owed_by_slices = match request.is_of_slice() {
                true => (self.owed_by_slices + OTHERS_FOR_EACH_OF_SLICE).min(WELL_FED * OTHERS_FOR_EACH_OF_SLICE),
                false => self.owed_by_slices.saturating_sub(1),
            };
            self.ready_bytes -= request.body_bytes();
            self.load_again |= stored || request.body_bytes() > SMALL_BODY;
            let ticket = Ticket {
                lane: id,
                slots: Slots::of(1, request.body_bytes(), lane.is_silent(now)),
                body_bytes,
                is_probe: lane.note_start(class, now),
                is_of_slice: request.is_of_slice(),
                urgency: lane.urgency(class, *tenant_in_flight, now),
                started_at: now,
            };
            self.slots.add(ticket.slots);
            self.bodies_in_flight.add(lane.group, body_bytes, 1);
            *tenant_in_flight += 1;
            start(request, ticket);
            Turn::Taken
        });
    }

    /// Forgets deliveries that found no slot in time. Returns those that have no row in the queue yet.
    pub fn expire(&mut self, now: Time) -> Vec<J> {
        let is_stale = |id: &LaneId| {
            self.lanes.get(*id).and_then(|lane| lane.ready.front()).is_some_and(|ready| ready.expires <= now)
        };
        let mut unwritten = Vec::new();
        for id in self.with_ready.lanes().filter(is_stale).collect::<Vec<_>>() {
            let (group, mut sizes) = (self.lanes[id].group, Vec::new());
            self.change(id, |lane| {
                lane.congested = true;
                while let Some(Ready { request, stored, expires }) =
                    lane.ready.pop_front_if(|ready| ready.expires <= now)
                {
                    lane.fell_behind_at = lane.fell_behind_at.max(expires);
                    sizes.push((request.body_bytes(), request.is_of_slice()));
                    lane.release(request.position().seq);
                    request.rest_of_batch().for_each(|(seq, _)| lane.release(seq));
                    if stored {
                        lane.stored_ready -= 1;
                        lane.rewind(request.position());
                    } else {
                        unwritten.push(request);
                    }
                }
            });
            for (size, is_of_slice) in sizes {
                self.ready_of_slices -= usize::from(is_of_slice);
                self.ready -= 1;
                self.ready_bytes -= size;
                self.bodies_in_memory.remove(group, size);
            }
            self.load_again = true;
        }
        unwritten
    }

    /// Frees the slot of a request. Returns the circuit before and after.
    pub fn finish(&mut self, ticket: Ticket, reply: Reply, rules: CircuitRules, now: Time) -> (Circuit, Circuit) {
        self.slots = self.slots.less(ticket.slots);
        self.freed_since_load.add(ticket.slots);
        self.in_flight_of_slices -= usize::from(ticket.is_of_slice);
        for bodies in [&mut self.bodies_in_flight, &mut self.bodies_in_memory] {
            bodies.remove(self.lanes[ticket.lane].group, ticket.body_bytes);
        }
        self.load_again = true;
        self.groups[self.lanes[ticket.lane].group] -= 1;
        let before = self.lanes[ticket.lane].circuit;
        self.change(ticket.lane, |lane| {
            lane.in_flight -= 1;
            lane.finished_since_load += 1;
            lane.probing &= !ticket.is_probe;
            match reply {
                Reply::Void => return,
                Reply::Success => lane.circuit.succeed(now),
                Reply::SlowDown(wait) => {
                    let refusal =
                        Refusal { started_at: ticket.started_at, wait, recent_requests: lane.pace.recent_requests() };
                    lane.circuit.refuse(refusal, rules, ticket.is_probe, now);
                }
                Reply::Failure | Reply::Timeout => lane.circuit.fail(rules, ticket.is_probe, now),
            }
            lane.timed_out = reply == Reply::Timeout;
            lane.answered_at = Some(now);
        });
        (before, self.lanes[ticket.lane].circuit)
    }

    /// The result of a request is written. `retry` is where its row is in the queue, if it still has one.
    pub fn recorded(&mut self, id: LaneId, seq: i64, retry: Option<Position>) {
        self.change(id, |lane| {
            lane.release(seq);
            retry.into_iter().for_each(|position| lane.rewind(position));
            if let Some((gathering, retry)) = lane.gathering.as_mut().zip(retry) {
                gathering.until = gathering.until.min(retry.due_at);
            }
        });
    }

    /// When `loads`, `start` or `expire` will next have something to do, if nothing else happens.
    pub fn wake_at(&self, now: Time) -> Option<Time> {
        if self.load_again && self.with_due_rows.len() > 0 {
            return Some(now);
        }
        let ready = self.with_ready.lanes().filter_map(|id| {
            let lane = self.lanes.get(id)?;
            let Ready { request, expires, .. } = lane.ready.front()?;
            let not_before = lane.not_before(request.position().class);
            Some(if not_before > now { not_before.min(*expires) } else { *expires })
        });
        ready.chain(self.alarms.first().map(|(at, _)| *at)).min()
    }

    pub fn in_flight(&self) -> usize {
        self.slots.all.requests
    }

    pub fn has_in_flight(&self, group: GroupId) -> bool {
        self.groups[group] > 0
    }

    /// Whether more fan-out would only make deliveries wait in memory.
    pub fn is_well_fed(&self) -> bool {
        self.ready - self.ready_of_slices >= WELL_FED
    }

    /// Whether another slice would only make other requests wait behind it, or it is their turn.
    pub fn must_slices_wait(&self) -> bool {
        self.ready_of_slices + self.in_flight_of_slices > WELL_FED
            || self.owed_by_slices > 0 && self.ready > self.ready_of_slices
    }

    /// Whether more of one tenant's large bodies would only wait in memory.
    pub fn has_bodies_waiting(&self, group: GroupId) -> bool {
        self.bodies_in_memory.of(group) - self.bodies_in_flight.of(group) >= MAX_READY_BYTES / 4
    }

    /// Whether the lane is working off rows in the queue, and would catch up if fan-out paused.
    pub fn is_catching_up(&self, id: LaneId, now: Time) -> bool {
        let lane = &self.lanes[id];
        lane.congested && !lane.is_paced(now) && lane.circuit.open_until.is_none() && lane.answered_within(LINGER, now)
    }

    /// Whether a fresh delivery would only wait in the queue, at a lane that is not catching up.
    pub fn is_blocked(&self, id: LaneId, now: Time) -> bool {
        !self.lanes[id].flows(now) && !self.is_catching_up(id, now)
    }

    /// Whether dropping the lane would lose nothing but `load_at`.
    pub fn is_at_rest(&self, id: LaneId, now: Time) -> bool {
        self.lanes[id].is_empty() && self.lanes[id].debt.is_paid(now)
    }

    /// What the lane owes under its rate limit.
    pub fn debt(&mut self, id: LaneId) -> &mut Debt {
        &mut self.lanes[id].debt
    }

    /// No row of that class, but for those in memory, comes before this.
    pub fn next_row(&self, id: LaneId, class: Class) -> Option<Position> {
        self.lanes[id].backlog.next(class)
    }

    pub fn load_at(&self, id: LaneId) -> Option<Time> {
        self.lanes[id].load_at()
    }

    /// Whether anything is in memory, or is due and held back only by rate or concurrency limits.
    pub fn has_due_work(&self, now: Time) -> bool {
        self.lanes.values().any(|lane| !lane.is_empty() || lane.has_due_rows(now))
    }

    fn push_ready(&mut self, id: LaneId, ready: Ready<J>) {
        self.ready += 1;
        self.ready_of_slices += usize::from(ready.request.is_of_slice());
        self.ready_bytes += ready.request.body_bytes();
        let lane = &mut self.lanes[id];
        self.bodies_in_memory.add(lane.group, ready.request.body_bytes(), 1);
        lane.stored_ready += usize::from(ready.stored);
        lane.ready.push_back(ready);
        self.with_ready.join(lane.group, id);
    }

    /// Changes a lane, if it still exists, and sets its alarm to match.
    fn change(&mut self, id: LaneId, change: impl FnOnce(&mut Lane<J>)) {
        let Some(lane) = self.lanes.get_mut(id) else { return };
        change(lane);
        let alarm = lane.load_at();
        if alarm != lane.alarm {
            if let Some(old) = std::mem::replace(&mut lane.alarm, alarm) {
                self.alarms.remove(&(old, id));
            }
            self.alarms.extend(alarm.map(|at| (at, id)));
        }
        if lane.retired && lane.is_empty() {
            self.lanes.remove(id);
        }
    }
}
