//! A worker's reading transaction: one snapshot, no transaction id, and a bounded amount of work.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::batching::{self, Batcher, Loaded, one_by_one};
use super::held_rows::{self, Found};
use super::intake::Turns;
use super::loader::Loader;
use super::request::{LoadedDelivery, PlannedRequest};
use super::search::Search;
use super::tenants::Tenants;
use super::work::Work;
use crate::pg::shmem::registry::Wakeup;
use crate::pg::transaction;
use crate::policy::delivery::cursor::{Cursor, Rewinds};
use crate::policy::delivery::scheduler::{Load, SMALL_BODY};
use crate::policy::delivery::shard::Share;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::delivery::chores;
use crate::store::delivery::reads::{self, OutboxRange, OutboxRow};

/// When idle, a worker goes at once. Under load, what arrives within these gaps shares a transaction.
const READ_GAP: Duration = Duration::from_millis(1);
/// Slow answers free a few slots at a time, and a round for each few would cost more than their rows.
const BUSY_READ_GAP: Duration = Duration::from_millis(5);
const BUSY_REQUESTS: usize = 128;
/// Finds what wakes nobody: a dropped or updated extension, and a prepared transaction's commit.
const POLL: Duration = Duration::from_secs(1);
const MAX_CHANGES: usize = 5000;
const MAX_CHORES: usize = 1000;
const MAX_TENANT_LOADS: usize = 128;
const ROUND_DELIVERIES: usize = 256;
/// Short, so that the next commit does not wait for this one's backlogs.
const LEAST_FRESH_TURN: usize = 4;
/// Longer, as a tenant's rows are neighbours in the indexes, and it may have to be loaded for each turn.
const LEAST_BACKLOG_TURN: usize = 32;
const ROUND_BYTES: usize = 4 << 20;

pub struct Reader {
    share: Share,
    search: Search,
    loader: Loader,
    rewinds: Rewinds,
    change_cursor: Cursor,
    /// A commit may have paused or cancelled what is ready in memory.
    has_unread_change: bool,
    read_by: Time,
    not_before: Time,
}

impl Reader {
    pub fn new(share: Share) -> Self {
        Self {
            share,
            search: Search::new(),
            loader: Loader::default(),
            rewinds: Rewinds::default(),
            change_cursor: Cursor::default(),
            has_unread_change: false,
            read_by: Time(0),
            not_before: Time(0),
        }
    }

    /// Distrusts all that was read. Results that await their write are kept.
    pub fn start_over(&mut self, work: &mut Work) {
        work.tenants.close_all(&mut work.scheduler);
        self.loader.start_over();
        self.search.look_everywhere();
        self.change_cursor = Cursor::default();
        self.read_soon();
    }

    pub fn read_soon(&mut self) {
        self.read_by = Time(0);
    }

    pub fn hear(&mut self, wakeup: Wakeup, work: &mut Work) {
        wakeup.tenants.into_iter().for_each(|tenant| work.intake.hint(tenant.into()));
        if wakeup.sweep {
            self.search.ask_for_sweep();
        }
        self.read_soon();
    }

    pub fn hear_of_change(&mut self) {
        self.has_unread_change = true;
        self.read_soon();
    }

    pub fn has_unread_change(&self) -> bool {
        self.has_unread_change
    }

    pub fn take_unread_change(&mut self) -> bool {
        std::mem::take(&mut self.has_unread_change)
    }

    pub fn is_searching(&self) -> bool {
        !self.search.is_idle()
    }

    /// When to read even if no work is known.
    pub fn read_by(&self) -> Time {
        self.read_by
    }

    pub fn not_before(&self) -> Time {
        self.not_before
    }

    /// With many requests in flight, only a commit or a change gets a round as soon as `not_before`.
    pub fn next_round_at(&self, work: &Work) -> Time {
        // A full round has nothing to wait for.
        if work.intake.has_many_short_turns() && !work.scheduler.is_well_fed() {
            return Time(0);
        }
        let is_busy = work.scheduler.in_flight() >= BUSY_REQUESTS && self.read_by > self.not_before;
        if is_busy { self.not_before + (BUSY_READ_GAP - READ_GAP) } else { self.not_before }
    }

    /// Not counting what the scheduler wants from the queue.
    pub fn due_at(&self, work: &Work, may_start: bool) -> Time {
        let wanted = [self.search.due_at(work), work.read_at()];
        wanted.into_iter().flatten().filter(|_| may_start).fold(self.read_by, Time::min)
    }

    pub fn note_start(&mut self, now: Time) {
        (self.read_by, self.not_before) = (now + POLL, now + READ_GAP);
    }

    /// `drawn` is the sequence's value from before the snapshot.
    pub fn take_snapshot(&mut self, drawn: i64) {
        self.rewinds.advance(drawn, transaction::renew_snapshot());
    }

    pub fn read(&mut self, work: &mut Work, settings: &Settings, loads: &[Load], drawn: i64, now: Time) {
        // An unread change may be a new endpoint, which fan-out must not pass over.
        if !self.read_changes(work) {
            self.read_by = now;
            return;
        }
        self.search.step(work, self.share, &self.rewinds, drawn, now);
        let mut turns = work.intake.take_turns(&work.tenants, &work.fan_outs, &work.scheduler, now);
        let is_unchanged = |load: &&Load| {
            work.tenants.endpoint(load.lane).is_some_and(|endpoint| work.tenants.is_current(&endpoint.key.tenant))
        };
        let loads: Vec<_> = loads.iter().filter(is_unchanged).copied().collect();
        load_tenants(&mut self.loader, work, settings, &mut turns, now);
        let (loaded, fresh) = (read_queue(work, settings, &loads, now), self.read_outbox(work, turns, drawn, now));

        let is_wanted = |row: &OutboxRow| !row.to_park && !work.tenants.loaded(&row.tenant).routes().is_empty();
        let (wanted, unwanted): (Vec<_>, Vec<_>) = fresh.into_iter().partition(is_wanted);
        let stored =
            loaded.iter().flat_map(|loaded| &loaded.requests).flatten().map(|row| (&row.tenant, &row.message_id));
        let mut messages = reads::durable_messages(&stored.collect::<Vec<_>>()).into_iter();
        let fresh_messages = reads::durable_messages_of(&wanted);
        let served: Vec<_> = wanted.iter().map(reads::served_endpoints).collect();
        let leads = work.unwritten.keys.note_read(&wanted, &fresh_messages, &mut work.tenants);
        let now = transaction::now();
        for Loaded { lane, requests, rest, gathering } in loaded {
            let mut with_message = |row| LoadedDelivery { delivery: Arc::new(row), message: messages.next().flatten() };
            let request = |rows: Vec<_>| PlannedRequest {
                lane,
                deliveries: rows.into_iter().map(&mut with_message).collect(),
                fresh: None,
                is_of_slice: false,
            };
            work.scheduler.loaded(lane, requests.into_iter().map(request).collect(), rest, now);
            gathering.into_iter().for_each(|gathering| work.scheduler.gather(lane, gathering));
        }
        for (((row, message), served), leads) in wanted.into_iter().zip(fresh_messages).zip(served).zip(leads) {
            work.fan_outs.add(&mut work.tenants, row, message, served, leads);
        }
        unwanted.into_iter().for_each(|row| work.fan_outs.add(&mut work.tenants, row, None, HashSet::new(), false));
    }

    /// False if there may be more.
    fn read_changes(&mut self, work: &mut Work) -> bool {
        let after = self.rewinds.resume(self.change_cursor);
        let changes = reads::changes(after, MAX_CHANGES);
        self.change_cursor = self.rewinds.at(changes.last().map_or(after, |(seq, ..)| *seq));
        let is_all = changes.len() < MAX_CHANGES;
        for (seq, tenant, began_at) in changes.into_iter().filter(|(_, tenant, _)| self.share.owns(tenant)) {
            work.unwritten.add_change(seq);
            work.tenants.mark_changed_since(tenant, began_at, &mut work.scheduler);
        }
        is_all
    }

    fn outbox_ranges(&self, tenants: &Tenants, turns: Vec<Arc<str>>, deliveries: usize) -> Vec<OutboxRange> {
        let range = |name: Arc<str>| {
            let tenant = tenants.loaded(&name);
            OutboxRange {
                after: self.rewinds.resume(tenant.cursor()),
                rows: (deliveries / tenant.lanes().len().max(1)).max(deliveries.min(2)),
                tenant: name,
            }
        };
        turns.into_iter().map(range).collect()
    }

    /// Every fresh turn is read, and as many of the short ones and of the backlogs' as fill the round.
    fn read_turns(&self, work: &mut Work, mut turns: Turns) -> Vec<(OutboxRange, Vec<OutboxRow>)> {
        let turn = |tenants: usize, least: usize| (ROUND_DELIVERIES / tenants.max(1)).max(least);
        let (fresh_turn, long_turn) =
            (turn(turns.fresh.len(), LEAST_FRESH_TURN), turn(turns.backlog.len(), LEAST_BACKLOG_TURN));
        // Each request of a long turn would open a connection, and a TLS handshake costs as much as dozens of deliveries.
        let uses_tls = |_: &usize| turns.backlog.iter().any(|name| work.tenants.loaded(name).uses_tls());
        let backlog_turn = turns.slots_for_each.filter(uses_tls).map_or(long_turn, |slots| slots.min(long_turn));
        turns.fresh.iter().chain(&turns.backlog).for_each(|name| work.tenants.note_regular(name));
        let mut lanes = 0;
        let is_over = |name: &Arc<str>| {
            lanes += work.tenants.loaded(name).lanes().len();
            lanes >= ROUND_DELIVERIES
        };
        let short = turns.short.iter().position(is_over).map_or(turns.short.len(), |last| last + 1);
        work.intake.give_back_short(turns.short.drain(short..));
        let mut fresh = self.outbox_ranges(&work.tenants, turns.fresh, fresh_turn);
        fresh.extend(self.outbox_ranges(&work.tenants, turns.short, LEAST_FRESH_TURN));
        let fresh_rows = reads::outbox(&fresh, fresh.iter().map(|range| range.rows).sum());
        let mut backlog = self.outbox_ranges(&work.tenants, turns.backlog, backlog_turn);
        let most = backlog.iter().take(ROUND_DELIVERIES / backlog_turn).map(|range| range.rows).sum();
        let (backlog_rows, mut left) = (reads::outbox(&backlog, most), most);
        let mut reached = 0;
        while reached < backlog.len() && left > 0 {
            backlog[reached].rows = backlog[reached].rows.min(left);
            left -= backlog_rows[reached].len();
            reached += 1;
        }
        work.intake.give_back(backlog.drain(reached..).map(|range| range.tenant));
        fresh.into_iter().zip(fresh_rows).chain(backlog.into_iter().zip(backlog_rows)).collect()
    }

    /// Whether an event that is no job's waits behind that row. The rows that an earlier round has seen are not read again.
    fn has_fresh_after(&self, tenants: &mut Tenants, row: &OutboxRow, drawn: i64) -> bool {
        let seen_until = self.rewinds.resume(tenants.loaded(&row.tenant).bulk_until());
        let has_fresh = reads::has_fresh_after(&row.tenant, row.seq.max(seen_until));
        if !has_fresh {
            tenants.note_bulk_until(&row.tenant, self.rewinds.at(drawn));
        }
        has_fresh
    }

    fn read_outbox(&self, work: &mut Work, turns: Turns, drawn: i64, now: Time) -> Vec<OutboxRow> {
        let (mut fresh, mut bytes) = (Vec::new(), if work.fan_outs.is_full() { ROUND_BYTES } else { 0 });
        for (range, rows) in self.read_turns(work, turns) {
            let (mut has_more, mut after, was_out_of_bytes) =
                (rows.len() == range.rows, range.after, bytes >= ROUND_BYTES);
            let last_of_job = rows.last().filter(|last| has_more && last.is_bulk);
            let is_in_the_way = last_of_job.is_some_and(|last| self.has_fresh_after(&mut work.tenants, last, drawn));
            let tenant = work.tenants.loaded(&range.tenant);
            for mut row in rows {
                row.gives_way = row.is_bulk && is_in_the_way;
                if row.body_bytes > SMALL_BODY && bytes >= ROUND_BYTES {
                    has_more = true;
                    break;
                }
                after = row.seq;
                if !tenant.unsettled().contains(&row.seq) {
                    bytes += row.body_bytes;
                    fresh.push(row);
                }
            }
            work.tenants.note_outbox_read(&range.tenant, self.rewinds.at(after), now);
            match has_more {
                // Others used up the round's bytes, so this one goes first next time.
                true if was_out_of_bytes && after == range.after && !work.scheduler.is_well_fed() => {
                    work.intake.hint(range.tenant.clone())
                }
                true => work.intake.has_backlog(range.tenant.clone()),
                false => {}
            }
        }
        fresh
    }
}

/// Those whose turn it is, and some of those that have changed or come due. One that is not whole yet loses its turn.
fn load_tenants(loader: &mut Loader, work: &mut Work, settings: &Settings, turns: &mut Turns, now: Time) {
    let (waiting, mut seen) = (work.tenants.take_to_load(now, MAX_TENANT_LOADS), ahash::HashSet::default());
    let names = waiting.iter().chain(&turns.fresh).chain(&turns.backlog).chain(&turns.short);
    let names: Vec<_> = names.filter(|name| !work.tenants.is_current(name) && seen.insert(*name)).cloned().collect();
    if names.is_empty() {
        return;
    }
    work.tenants.load(loader.load(&names, &work.tenants, settings, now), &mut work.scheduler, now);
    let (names, unfinished): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| work.tenants.is_current(name));
    unfinished.into_iter().for_each(|name| work.tenants.ask_to_load(name));
    turns.fresh.extract_if(.., |name| !work.tenants.is_current(name)).for_each(|name| work.intake.hint(name));
    turns.backlog.extract_if(.., |name| !work.tenants.is_current(name)).for_each(|name| work.intake.has_backlog(name));
    turns.short.extract_if(.., |name| !work.tenants.is_current(name)).for_each(|name| work.intake.has_little(name));

    let from: Vec<_> = names.iter().map(|name| (name, work.tenants.lower_bounds().of_scheduled(name))).collect();
    let scheduled = chores::next_scheduled(&from);
    for ((name, chores), scheduled) in names.iter().zip(chores::read(&names, MAX_CHORES)).zip(scheduled) {
        if chores.len() == MAX_CHORES {
            work.tenants.note_more_chores(name.clone());
        }
        work.unwritten.add_chores(chores);
        scheduled.into_iter().for_each(|(at, _)| work.tenants.set_release(name, at));
    }
}

fn read_queue(work: &mut Work, settings: &Settings, loads: &[Load], now: Time) -> Vec<Loaded> {
    let endpoint_of = |load: &Load| work.tenants.endpoint(load.lane).expect("an unchanged tenant keeps its endpoints");
    let range = |load: &Load| {
        let endpoint = endpoint_of(load);
        let rows = endpoint.batch.map_or(load.rows, |rules| batching::rows_for(load, rules));
        endpoint.queue_range(Some(load.from), rows + 1)
    };
    let endpoints: Vec<_> = loads.iter().map(endpoint_of).collect();
    let found = held_rows::read_past(loads.iter().map(range).collect(), &endpoints);
    let group = |(load, Found { rows, stopped_at }): (&Load, _)| {
        let (endpoint, lower_bounds) = (endpoint_of(load), work.tenants.lower_bounds());
        let destination_bytes = endpoint.target.publisher.iter().map(|publisher| publisher.safe_body_bytes());
        let max_bytes = destination_bytes.fold(settings.max_payload_bytes, usize::min);
        let batcher = endpoint.batch.map(|rules| Batcher { endpoint, rules, max_bytes, lower_bounds });
        let loaded = match batcher {
            Some(batcher) => batcher.group(load, rows, &mut work.scheduler, now),
            None => one_by_one(load, rows, now),
        };
        Loaded { rest: loaded.rest.or(stopped_at.map(|position| (position, 0))), ..loaded }
    };
    loads.iter().zip(found).map(group).collect()
}
