//! Whose outbox to read next, so that no tenant's backlog hides another's fresh event.

use std::sync::Arc;
use std::time::Duration;

use super::configuration::SPARE_SOCKETS;
use super::fan_out::FanOuts;
use super::request::Scheduler;
use super::tenants::{Tenant, Tenants};
use super::waiting::Line;
use crate::policy::time::Time;

const MAX_FRESH_TURNS: usize = 48;
const MAX_SHORT_TURNS: usize = 256;
const MAX_BACKLOG_TURNS: usize = 48;
/// No more than one round can read, as one that is given back loses its place.
const MAX_BLOCKED_TURNS: usize = 8;
/// The same for as many turns as the other backlogs get.
const MAX_SHORT_BLOCKED_TURN: usize = 5;
/// While both wait, the other backlogs get this many rounds for each of the blocked ones.
const ROUNDS_FOR_EACH_BLOCKED: usize = 3;
const MAX_UNSETTLED: usize = 1024;
/// How long a backlog waits for an endpoint to work off its queue, after which new deliveries skip the queue again.
const CATCH_UP_TIME: Duration = Duration::from_millis(50);
/// The same when the tenant has no other endpoint that could go on meanwhile.
const SOLE_CATCH_UP_TIME: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_millis(25);

/// The tenants to read in one round.
#[derive(Default)]
pub struct Turns {
    /// A commit has just named these.
    pub fresh: Vec<Arc<str>>,
    /// A sweep has found a message or two of each, as after a broadcast.
    pub short: Vec<Arc<str>>,
    pub backlog: Vec<Arc<str>>,
    /// Each backlog's share of the slots, if there are many, but few enough for each to keep a connection open.
    pub slots_for_each: Option<usize>,
}

#[derive(Default)]
pub struct Intake {
    fresh: Line,
    /// A tenant in this line may also be in another, and then does not wait for this one.
    short: Line,
    rounds_since_short: usize,
    has_written_since_round: bool,
    backlog: Line,
    /// Backlogs whose deliveries would only wait in the queue. However many there are, they share their rounds.
    blocked: Line,
    rounds_since_blocked: usize,
    backlog_not_before: Time,
}

fn must_wait(tenant: &Tenant, scheduler: &Scheduler, now: Time) -> bool {
    let patience = match tenant.lanes().filter(|lane| scheduler.is_catching_up(*lane, now)).count() {
        0 => Duration::ZERO,
        count if count == tenant.lanes().len() => SOLE_CATCH_UP_TIME,
        _ => CATCH_UP_TIME,
    };
    tenant.unsettled().len() >= MAX_UNSETTLED
        || scheduler.has_bodies_waiting(tenant.group())
        || !patience.is_zero() && now < tenant.read_at() + patience
}

impl Intake {
    pub fn hint(&mut self, tenant: Arc<str>) {
        if !self.backlog.contains(&tenant) && !self.blocked.contains(&tenant) {
            self.fresh.join(tenant);
        }
    }

    pub fn has_backlog(&mut self, tenant: Arc<str>) {
        if !self.fresh.contains(&tenant) && !self.blocked.contains(&tenant) {
            self.backlog.join(tenant);
        }
    }

    pub fn has_little(&mut self, tenant: Arc<str>) {
        self.short.join(tenant);
    }

    /// Whether the short turns that wait would fill another round.
    pub fn has_many_short_turns(&self) -> bool {
        self.short.len() > MAX_SHORT_TURNS
    }

    pub fn give_back_short(&mut self, unread: impl DoubleEndedIterator<Item = Arc<str>>) {
        unread.rev().for_each(|tenant| self.short.rejoin_first(tenant));
    }

    /// The round was full before these had their turn.
    pub fn give_back(&mut self, unread: impl DoubleEndedIterator<Item = Arc<str>>) {
        unread.rev().filter(|tenant| !self.fresh.contains(tenant)).for_each(|tenant| self.backlog.rejoin_first(tenant));
    }

    /// Whether the last round had short turns, and more of them wait.
    pub fn is_between_short_turns(&self) -> bool {
        self.rounds_since_short == 0 && !self.short.is_empty()
    }

    /// Results were written, so a backlog that had to wait may go on.
    pub fn note_write(&mut self) {
        (self.backlog_not_before, self.has_written_since_round) = (Time(0), true);
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.short.is_empty() && !self.has_backlogs()
    }

    fn has_backlogs(&self) -> bool {
        !self.backlog.is_empty() || !self.blocked.is_empty()
    }

    /// When there will next be turns to take, if nothing else happens.
    pub fn due_at(&self, scheduler: &Scheduler) -> Option<Time> {
        if !self.fresh.is_empty() {
            return Some(Time(0));
        }
        let at =
            if self.short.is_empty() { self.has_backlogs().then_some(self.backlog_not_before) } else { Some(Time(0)) };
        at.filter(|_| !scheduler.is_well_fed())
    }

    pub fn take_turns(&mut self, tenants: &Tenants, fan_outs: &FanOuts, scheduler: &Scheduler, now: Time) -> Turns {
        let is_flooded = |name: &Arc<str>| {
            fan_outs.has_messages_of(name)
                || tenants.get(name).is_some_and(|tenant| tenant.unsettled().len() >= MAX_UNSETTLED)
        };
        let (flooded, fresh): (Vec<_>, Vec<_>) = self.fresh.take(MAX_FRESH_TURNS).into_iter().partition(is_flooded);
        flooded.into_iter().for_each(|name| self.backlog.join(name));
        let mut turns = Turns { fresh, ..Turns::default() };
        if scheduler.is_well_fed() {
            return turns;
        }
        // Loading their tenants takes long, and so does writing their results. Fresh events get a round after each.
        let rounds_for_fresh = 1 + usize::from(std::mem::take(&mut self.has_written_since_round));
        let is_for_fresh = !turns.fresh.is_empty() && self.rounds_since_short < rounds_for_fresh;
        self.rounds_since_short = if is_for_fresh { self.rounds_since_short + 1 } else { 0 };
        for name in self.short.take(if is_for_fresh { 0 } else { MAX_SHORT_TURNS }) {
            let lines = [&self.fresh, &self.backlog, &self.blocked];
            if turns.fresh.contains(&name) || lines.iter().any(|line| line.contains(&name)) {
                continue;
            }
            if is_flooded(&name) { self.backlog.join(name) } else { turns.short.push(name) }
        }
        if now < self.backlog_not_before {
            return turns;
        }
        let is_blocked = |tenant: &Tenant| tenant.lanes().all(|lane| scheduler.is_blocked(lane, now));
        for _ in 0..self.backlog.len() {
            let Some(name) = self.backlog.take(usize::from(turns.backlog.len() < MAX_BACKLOG_TURNS)).pop() else {
                break;
            };
            match tenants.get(&name) {
                Some(tenant) if fan_outs.has_messages_of(&name) || must_wait(tenant, scheduler, now) => {
                    self.backlog.join(name)
                }
                Some(tenant) if tenants.is_current(&name) && is_blocked(tenant) => self.blocked.join(name),
                _ => turns.backlog.push(name),
            }
        }
        let backlogs = self.backlog.len() + self.blocked.len() + turns.backlog.len();
        let slots_for_each = (MAX_BACKLOG_TURNS..=SPARE_SOCKETS)
            .contains(&backlogs)
            .then(|| (scheduler.concurrency() / backlogs).max(1));
        let uses_tls = |name: &Arc<str>| tenants.get(name).is_some_and(Tenant::uses_tls);
        turns.slots_for_each = slots_for_each.filter(|_| turns.backlog.len() == MAX_BACKLOG_TURNS);
        self.rounds_since_blocked += 1;
        if !self.blocked.is_empty() && (turns.backlog.is_empty() || self.rounds_since_blocked > ROUNDS_FOR_EACH_BLOCKED)
        {
            // Most then only lack a slot. A few with many rows in the queue would get all slots, and a connection for each.
            let short_turn = slots_for_each.filter(|_| self.blocked.first().is_some_and(uses_tls));
            turns.slots_for_each = short_turn.map(|slots| slots.min(MAX_SHORT_BLOCKED_TURN));
            let count = if short_turn.is_some() { MAX_BACKLOG_TURNS } else { MAX_BLOCKED_TURNS };
            let passed_over = std::mem::replace(&mut turns.backlog, self.blocked.take(count));
            self.give_back(passed_over.into_iter());
            self.rounds_since_blocked = 0;
        }
        if turns.backlog.is_empty() && !self.backlog.is_empty() {
            self.backlog_not_before = now + RECHECK;
        }
        turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each `r` of `steps`, whether that round has short turns. A `w` is a write. A fresh event comes before every step.
    fn rounds_with_short_turns(steps: &str) -> Vec<bool> {
        let mut intake = Intake::default();
        (0..steps.len() * MAX_SHORT_TURNS).for_each(|number| intake.has_little(number.to_string().into()));
        let take = |step| {
            intake.hint("fresh".into());
            if step == 'w' {
                intake.note_write();
                return None;
            }
            let turns = intake.take_turns(&Tenants::default(), &FanOuts::default(), &Scheduler::new(1), Time(0));
            assert_eq!(turns.fresh.len(), 1);
            assert_eq!(intake.is_between_short_turns(), !turns.short.is_empty());
            Some(!turns.short.is_empty())
        };
        steps.chars().filter_map(take).collect()
    }

    #[test]
    fn fresh_events_get_a_round_after_short_turns_and_after_a_write_but_never_all_rounds() {
        assert_eq!(rounds_with_short_turns("rrrr"), [false, true].repeat(2));
        assert_eq!(rounds_with_short_turns("rwrrrwrr"), [false, false, true].repeat(2));
        assert_eq!(rounds_with_short_turns("wrwrwrwrwrwr"), [false, false, true].repeat(2));
    }
}
