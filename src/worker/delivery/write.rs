//! A worker's writing transaction. Memory changes only after it commits, so a failed one can be repeated.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::draft::Draft;
use super::isolation::{Isolation, Part};
use super::streak::Streak;
use super::tenants::Tenants;
use super::unwritten::{FanOut, LOCK_RETRY, Stage, Unwritten, Writes};
use super::work::Work;
use crate::pg::transaction;
use crate::policy::delivery::batch::ITEM_OVERHEAD;
use crate::policy::delivery::shard::Share;
use crate::policy::event::OPERATIONS_TENANT;
use crate::policy::time::Time;
use crate::store::delivery::chores::{self, Chore, ChoresDone, OrderingKey, ScheduledPlace};
use crate::store::delivery::claims::{self, Claim};
use crate::store::delivery::results;
use crate::store::home::{self, Home};

/// When idle, a worker goes at once. Under load, results within this gap share a transaction.
const WRITE_GAP: Duration = Duration::from_millis(5);
const MAX_RELEASING_TENANTS: usize = 16;
const MANY_TENANTS: usize = 32;
const MAX_RELEASES: usize = 256;

/// What came of each item of a part, in its order.
pub struct Written {
    fan_outs: Vec<Claim>,
    results: Vec<Claim>,
    disabled: Vec<bool>,
    chores: ChoresDone,
    least_seqs: HashMap<OrderingKey, i64>,
    /// For each tenant: how many scheduled messages were released, and the first that is left.
    released: Vec<(usize, Option<ScheduledPlace>)>,
    has_events: bool,
}

/// A message waits behind an earlier one of its ordering key whose row is locked or refused.
fn claim_in_order<'a>(waiting: impl Iterator<Item = &'a FanOut>, fan_outs: &[&FanOut]) -> Vec<Claim> {
    let is_done = |fan_out: &FanOut| !fan_out.follows() && fan_out.slices_left.is_none() && !fan_out.row.to_park;
    let mut claims =
        claims::outbox(&fan_outs.iter().map(|fan_out| (&fan_out.row, is_done(fan_out))).collect::<Vec<_>>());
    let mut first_held_up = HashMap::new();
    let mut hold_up = |fan_out: &FanOut| {
        let first = fan_out.key().map(|key| first_held_up.entry(key).or_insert(i64::MAX));
        first.into_iter().for_each(|first| *first = fan_out.row.seq.min(*first));
    };
    waiting.for_each(&mut hold_up);
    let locked = fan_outs.iter().zip(&claims).filter(|(_, claim)| matches!(claim, Claim::Locked));
    locked.for_each(|(fan_out, _)| hold_up(fan_out));
    for (claim, fan_out) in claims.iter_mut().zip(fan_outs).filter(|(_, fan_out)| fan_out.follows()) {
        if fan_out.key().and_then(|key| first_held_up.get(&key)).is_some_and(|first| *first < fan_out.row.seq) {
            *claim = Claim::Locked;
        }
    }
    claims
}

pub struct Writer {
    worker: String,
    share: Share,
    must_tidy_home: bool,
    written_at: Time,
    dispatched: i64,
    locked_rows: Streak,
    isolation: Isolation,
}

impl Writer {
    pub fn new(worker: String, share: Share) -> Self {
        Self {
            worker,
            share,
            must_tidy_home: false,
            written_at: Time(0),
            dispatched: 0,
            locked_rows: Streak::default(),
            isolation: Isolation::default(),
        }
    }

    /// How many messages' fan-outs have been written.
    pub fn dispatched(&self) -> i64 {
        self.dispatched
    }

    pub fn stall(&self) -> Option<&'static str> {
        self.locked_rows.is_lasting().then_some("another transaction keeps rows of its work locked")
    }

    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    pub fn note_home(&mut self, home: &Home) {
        self.must_tidy_home = self.share.index == 0 && home.needs_tidying();
    }

    pub fn has_ready(&self, work: &Work) -> bool {
        work.unwritten.has_ready() || self.must_tidy_home
    }

    pub fn due_at(&self, work: &Work, may_start: bool) -> Option<Time> {
        let upkeep = [self.must_tidy_home.then_some(Time(0)), work.tenants.release_at().filter(|_| may_start)];
        let results = [work.unwritten.due_at(self.written_at + WRITE_GAP), self.isolation.retry_at()];
        upkeep.into_iter().chain(results).flatten().min()
    }

    /// A round is one transaction, unless the database refuses a row.
    pub fn begin_round(&mut self, work: &mut Work, may_start: bool, now: Time) {
        let releases = work.tenants.take_to_release(now, if may_start { MAX_RELEASING_TENANTS } else { 0 });
        self.isolation.begin_round(Writes { releases, ..work.unwritten.take(now) }, now);
    }

    pub fn next_part(&mut self, work: &mut Work) -> Option<Part> {
        let part = self.isolation.next_part();
        if part.is_none() {
            work.tenants.set_stopped(self.isolation.stopped_tenants(), &mut work.scheduler);
        }
        part
    }

    /// Hands the part back if the trouble is the whole worker's.
    pub fn note_refusal(&mut self, work: &Work, part: Part, reason: &str) -> Option<Part> {
        self.isolation.note_refusal(part, reason, &work.unwritten, transaction::now())
    }

    /// Call this in a transaction. It calls `meanwhile` often.
    pub fn write(
        &self,
        tenants: &Tenants,
        unwritten: &Unwritten,
        Part { writes, has_responses }: &Part,
        now: Time,
        meanwhile: &mut dyn FnMut(),
    ) -> Written {
        if self.must_tidy_home {
            home::tidy();
        }
        let mut draft = Draft { keys: writes.chores.clone(), events: writes.events.clone(), ..Draft::default() };
        let fan_outs: Vec<_> = writes.fan_outs.iter().map(|id| unwritten.fan_out(*id)).collect();
        let set_aside = self.isolation.fan_outs_set_aside().map(|id| unwritten.fan_out(id));
        let fan_out_claims = claim_in_order(unwritten.deferred_fan_outs().chain(set_aside), &fan_outs);
        meanwhile();
        let mut slices = HashMap::<i64, usize>::new();
        for fan_out in fan_outs.iter().filter(|fan_out| fan_out.slices_left.is_some()) {
            *slices.entry(fan_out.row.seq).or_default() += 1;
        }
        for (fan_out, claim) in fan_outs.iter().zip(&fan_out_claims) {
            let is_whole = fan_out.slices_left.as_ref().is_none_or(|left| left.get() == slices[&fan_out.row.seq]);
            draft.settle(fan_out, *claim, is_whole, |lane| tenants.endpoint(lane).is_some());
        }
        let of_broadcast =
            fan_outs.iter().filter(|fan_out| fan_out.row.is_bulk && fan_out.ordering_key.is_none()).count();
        draft.rows.is_of_broadcast = of_broadcast >= MANY_TENANTS.max(writes.len() / 2);
        let queue_claims = claims::queue(&writes.results.iter().map(|queued| &*queued.delivery).collect::<Vec<_>>());
        for (queued, claim) in writes.results.iter().zip(&queue_claims) {
            draft.record(queued.result.of(&queued.delivery), queued.result.verdict, *claim);
        }
        meanwhile();
        draft.rows.write(&self.worker, *has_responses, meanwhile);
        meanwhile();
        results::save_health(&writes.circuits.values().collect::<Vec<_>>());
        results::emit(&draft.events);
        chores::delete_changes(&writes.changes);
        let least_seqs = draft.least_seqs(tenants.lower_bounds());
        let release = |tenant: &Arc<str>| {
            let parked = fan_outs.iter().map(|fan_out| &fan_out.row).filter(|row| row.to_park && row.tenant == *tenant);
            let known = tenants.lower_bounds().of_scheduled(tenant);
            chores::release_scheduled(
                tenant,
                parked.map(|row| (row.due_at, row.seq)).fold(known, Ord::min),
                now,
                MAX_RELEASES,
            )
        };
        let disabled =
            writes.disables.iter().map(|(endpoint, reason)| results::auto_disable(endpoint, reason)).collect();
        let claimed = fan_outs.iter().zip(&fan_out_claims).filter(|(_, claim)| !matches!(claim, Claim::Locked));
        let settled = LazyCell::new(|| claimed.map(|(fan_out, _)| fan_out.row.seq).collect::<HashSet<_>>());
        let has_unwritten_leader = |chore: &Chore| {
            let leader = chore.ordering_key.clone().and_then(|key| unwritten.keys.leader(&(chore.tenant.clone(), key)));
            leader.is_some_and(|leader| !settled.contains(&leader.seq))
        };
        let chores = chores::carry_out(draft.keys, &least_seqs, has_unwritten_leader, now);
        drop(settled);
        Written {
            fan_outs: fan_out_claims,
            results: queue_claims,
            disabled,
            chores,
            least_seqs,
            released: writes.releases.iter().map(release).collect(),
            has_events: !draft.events.is_empty() || !writes.disables.is_empty(),
        }
    }

    /// For a part whose transaction failed. This ends the round.
    pub fn give_back(&mut self, work: &mut Work, failed: Part, now: Time) {
        self.written_at = transaction::now();
        for Part { mut writes, .. } in self.isolation.abandon_round().into_iter().chain([failed]) {
            writes.releases.drain(..).for_each(|tenant| work.tenants.set_release(&tenant, now));
            work.unwritten.give_back(writes);
        }
    }

    /// For a part that has committed.
    pub fn apply(&mut self, work: &mut Work, Part { writes, .. }: Part, written: Written, now: Time) {
        (self.written_at, self.must_tidy_home) = (transaction::now(), false);
        let ordered = writes.results.iter().map(|queued| &queued.delivery);
        work.unwritten.keys.note_results(ordered.filter_map(|it| Some((&it.tenant, it.ordering_key.as_ref()?))));
        // A successor is a new head, or one that took the place of a cancelled head while that was in flight.
        let mut claims = writes.results.iter().zip(&written.results);
        let has_successor = !written.chores.heads.is_empty()
            || claims.any(|(it, claim)| it.delivery.ordering_key.is_some() && !matches!(claim, Claim::Ours(_)));
        let bounds = work.tenants.lower_bounds_mut();
        let heads = written.chores.heads.iter().filter_map(|(chore, head)| Some((chore.key()?, head.seq)));
        written.least_seqs.into_iter().chain(heads).for_each(|(key, seq)| bounds.set_key(key, seq));
        for (tenant, (_, next)) in writes.releases.iter().zip(&written.released) {
            bounds.set_scheduled(tenant, next.unwrap_or((now, i64::MAX)));
        }
        let mut locked = Writes { chores: written.chores.postponed, ..Writes::default() };
        for (id, claim) in writes.fan_outs.into_iter().zip(written.fan_outs) {
            match claim {
                Claim::Locked => locked.fan_outs.push(id),
                _ => work.unwritten.remove_fan_out(id).into_iter().for_each(|fan_out| self.settled(work, fan_out)),
            }
        }
        if has_successor {
            work.unwritten.keys.flush();
        }
        for (queued, claim) in writes.results.into_iter().zip(written.results) {
            // A correction has its original's seq, so it was passed over if it was read while that was under way.
            if matches!(claim, Claim::Withdrawn { .. }) && queued.delivery.ordering_key.is_some() {
                work.tenants.mark_changed(queued.delivery.tenant.clone(), &mut work.scheduler);
            }
            match claim {
                Claim::Locked => locked.results.push(queued),
                _ => work.scheduler.recorded(
                    queued.lane,
                    queued.delivery.position.seq,
                    queued.result.retry(&queued.delivery),
                ),
            }
        }
        for (chore, position) in written.chores.heads {
            let lane = chore.endpoint_id.and_then(|endpoint_id| work.tenants.lane_of(&chore.tenant, &endpoint_id));
            match lane {
                Some(lane) => work.scheduler.queued(lane, position),
                None => work.tenants.mark_changed(chore.tenant, &mut work.scheduler),
            }
        }
        for (disable, is_done) in writes.disables.into_iter().zip(written.disabled) {
            match is_done {
                true => work.tenants.mark_changed(disable.0.tenant, &mut work.scheduler),
                false => locked.disables.push(disable),
            }
        }
        // A busy client's acknowledgements lock one row after another, which is no stall.
        let is_pulled = |chore: &Chore| {
            let lane = chore.endpoint_id.as_ref().and_then(|id| work.tenants.lane_of(&chore.tenant, id));
            lane.and_then(|lane| work.tenants.endpoint(lane)).is_some_and(|endpoint| endpoint.is_pulled)
        };
        let mut has_met_lock = !(locked.fan_outs.is_empty()
            && locked.results.is_empty()
            && locked.chores.iter().all(is_pulled)
            && locked.disables.is_empty());
        for (tenant, (count, next)) in writes.releases.into_iter().zip(written.released) {
            let next = next.map(|(due_at, _)| due_at);
            let is_locked = count == 0 && next.is_some_and(|at| at <= now);
            has_met_lock |= is_locked;
            next.into_iter()
                .for_each(|at| work.tenants.set_release(&tenant, if is_locked { now + LOCK_RETRY } else { at }));
            work.intake.hint(tenant);
        }
        // Without preloading there is no wakeup, not even from oneself.
        if written.has_events && self.share.owns(OPERATIONS_TENANT) {
            work.intake.hint(OPERATIONS_TENANT.into());
        }
        work.tenants.note_chores_done(&mut work.scheduler);
        if has_met_lock {
            self.locked_rows.note();
        }
        work.unwritten.defer(locked, now);
        work.intake.note_write();
    }

    fn settled(&mut self, work: &mut Work, fan_out: FanOut) {
        let (key, follows) = (fan_out.key(), fan_out.follows());
        let FanOut { row, deliveries, slices_left, .. } = fan_out;
        slices_left.iter().for_each(|left| left.set(left.get() - 1));
        if slices_left.is_none_or(|left| left.get() == 0) {
            work.tenants.note_settled(&row);
            key.iter().for_each(|key| work.unwritten.keys.note_settled(key, row.seq));
            self.dispatched += i64::from(!row.to_park);
        }
        if deliveries.iter().any(|fresh| matches!(fresh.stage, Stage::Ended(_))) {
            work.unwritten.keys.note_results(key.iter().map(|(tenant, key)| (tenant, key)));
        }
        if row.to_park {
            work.tenants.set_release(&row.tenant, row.due_at);
            work.tenants.lower_bounds_mut().note_parked(&row.tenant, (row.due_at, row.seq));
        }
        for fresh in deliveries {
            work.scheduler.arrived(fresh.lane, row.body_bytes + ITEM_OVERHEAD + fresh.delivery.event_type.len());
            match fresh.stage {
                Stage::ForTheQueue if !follows => work.scheduler.queued(fresh.lane, fresh.delivery.position),
                Stage::Ended(result) => work.scheduler.recorded(fresh.lane, row.seq, result.retry(&fresh.delivery)),
                Stage::ForTheQueue | Stage::InMemory => {}
            }
        }
    }
}
