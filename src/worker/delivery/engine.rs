//! Joins a delivery worker's pieces, and gives the order of its steps. No transaction is ever open across a wait.

use std::os::fd::RawFd;
use std::time::Duration;

use pgrx::pg_sys::Oid;

use super::backoff::Backoff;
use super::configuration::{Configuration, Mode};
use super::dispatch::Dispatcher;
use super::isolation::Part;
use super::read::Reader;
use super::request::RequestId;
use super::sending::Findings;
use super::tracing::Tracer;
use super::work::Work;
use super::write::{Writer, Written};
use crate::pg::process;
use crate::pg::shmem::registry::{Counts, OwnSlot, State, Wakeup};
use crate::pg::transaction::now;
use crate::policy::delivery::scheduler::Load;
use crate::policy::delivery::shard::Share;
use crate::policy::time::Time;
use crate::store::control::Control;
use crate::store::delivery::reads::Delivery;
use crate::store::{holds, order};
use crate::transport::io_thread::IoThread;
use crate::worker::session::{self, NotDone};

/// How often a write stops to let requests end and start.
const REQUEST_GAP: Duration = Duration::from_micros(200);

pub struct Engine {
    name: String,
    slot: OwnSlot,
    changes_seen: u64,
    extension: Oid,
    is_stopping: bool,
    has_put_off_write: bool,
    configuration: Configuration,
    backoff: Backoff,
    reader: Reader,
    dispatcher: Dispatcher,
    writer: Writer,
    work: Work,
    /// Empty except during a round of writes.
    findings: Findings,
}

impl Engine {
    pub fn new(
        name: String,
        share: Share,
        slot: OwnSlot,
        extension: Oid,
        io: IoThread<RequestId>,
    ) -> std::io::Result<Self> {
        let mut work = Work::default();
        Ok(Self {
            slot,
            changes_seen: 0,
            extension,
            is_stopping: false,
            has_put_off_write: false,
            configuration: Configuration::new(&mut work.scheduler)?,
            backoff: Backoff::default(),
            reader: Reader::new(share),
            dispatcher: Dispatcher::new(name.clone(), io),
            writer: Writer::new(name.clone(), share),
            work,
            findings: Findings::default(),
            name,
        })
    }

    pub fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    pub fn mode(&self) -> Mode {
        self.configuration.mode()
    }

    pub fn tracer(&mut self) -> &mut Tracer {
        self.dispatcher.tracer()
    }

    pub fn socket(&self) -> RawFd {
        self.dispatcher.socket()
    }

    pub fn counts(&self) -> Counts {
        Counts { dispatched: self.writer.dispatched(), ..self.dispatcher.counts() }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Delivery> {
        self.dispatcher.in_flight()
    }

    pub fn io_thread(&self) -> &IoThread<RequestId> {
        self.dispatcher.io_thread()
    }

    pub fn has_requests_in_flight(&self) -> bool {
        self.work.scheduler.in_flight() > 0
    }

    pub fn follow_reload(&mut self) {
        self.configuration.configure_network(&mut self.work.scheduler);
        self.tracer().configure();
        self.reader.read_soon();
    }

    /// For when the process has so many engines.
    pub fn share_descriptors(&mut self, engines: usize) {
        self.configuration.share_descriptors(engines, &mut self.work.scheduler);
    }

    /// Nothing is read or started meanwhile.
    pub fn set_stopping(&mut self, is_stopping: bool) {
        self.is_stopping = is_stopping;
    }

    pub fn problem(&self) -> Option<&str> {
        self.backoff.problem().or(self.configuration.invalid_guc()).or(self.writer.isolation().lasting_refusal(now()))
    }

    /// A problem, or what has held up some work for seconds while the rest may go on.
    pub fn trouble(&self) -> Option<&str> {
        self.problem().or(self.writer.isolation().refusal()).or(self.writer.stall()).or(self.dispatcher.stall())
    }

    pub fn state(&self) -> State {
        match self.mode() {
            _ if self.trouble().is_some() => State::Failing,
            Mode::Paused => State::Paused,
            Mode::Copy => State::Restored,
            Mode::OutdatedSchema => State::OutdatedSchema,
            Mode::Starting | Mode::Delivering | Mode::Unused | Mode::Dropped => State::Running,
        }
    }

    /// While results cannot be written, more requests would only be more to send again after a restart.
    pub fn may_start(&self) -> bool {
        self.mode().is_delivering()
            && self.backoff.problem().is_none()
            && !self.writer.isolation().stops_all()
            && self.configuration.network().is_some()
            && !self.is_stopping
    }

    /// A wakeup that is not taken wakes nobody, which spares the senders and the worker under load.
    pub fn wants_wakeups(&self) -> bool {
        now() >= self.reader.not_before()
    }

    pub fn hear(&mut self, wakeup: Wakeup) {
        self.reader.hear(wakeup, &mut self.work);
    }

    fn write_at(&self) -> Option<Time> {
        let due_at = self.writer.due_at(&self.work, self.may_start());
        due_at.filter(|_| self.mode() != Mode::OutdatedSchema).map(|at| at.max(self.backoff.retry_at()))
    }

    fn read_at(&self) -> Time {
        self.reader.due_at(&self.work, self.may_start())
    }

    fn may_read_at(&self) -> Option<Time> {
        let is_barred = self.is_stopping || self.backoff.bars_reading();
        (!is_barred).then(|| self.reader.next_round_at(&self.work).max(self.backoff.retry_at()))
    }

    /// The first half of a step. Take wakeups after it, so that what is sent during a write is in the very next read.
    pub fn write_what_is_due(&mut self) {
        self.keep_requests_flowing();
        self.work.expire_waiting(now());
        self.work.tenants.evict(&mut self.work.scheduler, now());
        self.work.unwritten.ripen(now());
        if self.write_at().is_some_and(|at| at <= now()) {
            // A commit that has waited for a broadcast's round does not also wait for its write.
            self.has_put_off_write =
                !self.has_put_off_write && self.work.intake.is_between_short_turns() && self.slot.has_wakeup();
            if !self.has_put_off_write {
                self.write();
                self.keep_requests_flowing();
            }
        }
    }

    /// The second half.
    pub fn read_what_is_due(&mut self) {
        if self.may_read_at().is_some_and(|at| at <= now()) {
            self.read();
            let has_read_change = self.reader.take_unread_change();
            // A read and a fan-out together take longer than the requests in flight.
            if !has_read_change {
                self.keep_requests_flowing();
            }
            self.fan_out();
            // Before looking for the next change, so that a stream of them cannot hold everything up.
            if has_read_change {
                self.start_requests(now());
            }
            self.keep_requests_flowing();
        } else if self.fan_out_at().is_some_and(|at| at <= now()) {
            self.fan_out();
            self.keep_requests_flowing();
        }
    }

    /// What is left at a stop is still in the outbox.
    fn fan_out_at(&self) -> Option<Time> {
        self.work.fan_outs.due_at(&self.work.scheduler).filter(|_| !self.is_stopping && self.mode().is_delivering())
    }

    fn fan_out(&mut self) {
        if self.fan_out_at().is_some_and(|at| at <= now()) {
            let Work { fan_outs, tenants, scheduler, unwritten, .. } = &mut self.work;
            fan_outs.take_turns(tenants, scheduler, unwritten);
        }
    }

    fn keep_requests_flowing(&mut self) {
        self.collect_outcomes(now());
        if self.slot.take_change(&mut self.changes_seen) {
            self.reader.hear_of_change();
        }
        self.start_requests(now());
    }

    fn collect_outcomes(&mut self, now: Time) {
        let (mut sending, _) = self.work.sending(&mut self.findings);
        self.dispatcher.collect_outcomes(&mut sending, self.configuration.settings(), now);
        // Without preloading there is no wakeup to say that a function has freed a key, or has sent something.
        if self.dispatcher.collect_calls(&mut sending, self.configuration.settings(), now) {
            self.reader.read_soon();
        }
        self.findings.move_to(&mut self.work.unwritten);
    }

    fn start_requests(&mut self, now: Time) {
        let may_start = self.may_start() && !self.reader.has_unread_change();
        let (mut sending, _) = self.work.sending(&mut self.findings);
        if may_start {
            self.dispatcher.start_requests(&mut sending, &self.configuration, now);
        }
        self.dispatcher.collect_downgrades(&mut sending, &self.configuration, now);
        self.findings.move_to(&mut self.work.unwritten);
    }

    /// When time alone will next give a step something to do.
    pub fn wake_at(&self) -> Option<Time> {
        let now = now();
        let scheduler = self.work.scheduler.wake_at(now).filter(|_| self.may_start());
        let wakeup = Some(self.reader.not_before()).filter(|at| *at > now);
        let read = self.may_read_at().map(|allowed| allowed.max(scheduler.into_iter().fold(self.read_at(), Time::min)));
        read.into_iter().chain(wakeup).chain(self.write_at()).chain(self.fan_out_at()).min()
    }

    /// Whether all that is due has been done, as far as it can be.
    pub fn is_drained(&self) -> bool {
        let now = now();
        self.reader.read_by() > now
            && !self.has_requests_in_flight()
            && self.work.unwritten.is_empty()
            && self.backoff.problem().is_none()
            && !(self.may_start() && (self.reader.is_searching() || self.work.has_due(now)))
    }

    /// When time alone will next bring work. Unlike `wake_at`, it leaves out the polls.
    pub fn next_work_at(&self) -> Option<Time> {
        let Work { scheduler, tenants, .. } = &self.work;
        let times = [scheduler.wake_at(now()), tenants.load_at(), tenants.release_at()];
        times.into_iter().flatten().min().filter(|_| self.may_start())
    }

    pub fn hand_over_debts(&mut self) {
        self.work.tenants.hand_over_debts(&mut self.work.scheduler, now());
    }

    /// Writes the results that there are, before the process exits.
    pub fn flush(&mut self) {
        self.collect_outcomes(now());
        self.work.unwritten.ripen(Time(i64::MAX));
        while self.work.unwritten.has_ready() && self.mode() != Mode::OutdatedSchema && self.write() {}
    }

    /// Gives None if the transaction failed, or if the extension is gone, locked or at another schema.
    fn note_end<T>(&mut self, is_writing: bool, done: Result<T, NotDone>) -> Option<T> {
        match &done {
            Ok(_) => self.backoff.note_success(),
            Err(NotDone::OtherSchema(error)) => {
                self.backoff.note_success();
                self.configuration.idle_until_updated(error);
            }
            Err(cause) => self.backoff.note_failure(cause, is_writing, &self.name),
        }
        if matches!(done, Err(NotDone::Dropped)) {
            self.configuration.note_dropped();
        }
        done.ok()
    }

    fn read(&mut self) {
        let started_at = now();
        let loads = if self.may_start() { self.work.scheduler.loads(started_at) } else { Vec::new() };
        if loads.is_empty() && self.read_at() > started_at {
            return;
        }
        self.reader.note_start(started_at);
        let done = session::transact(self.extension, || self.read_round(&loads, started_at));
        // The change of mode at the update starts it over.
        if self.note_end(false, done).is_none() && self.mode() != Mode::OutdatedSchema {
            self.reader.start_over(&mut self.work);
        }
    }

    fn read_round(&mut self, loads: &[Load], now: Time) {
        let Self { configuration, reader, writer, work, .. } = self;
        let drawn = order::last_drawn();
        reader.take_snapshot(drawn);
        let control = Control::read();
        writer.note_home(&control.home);
        // After a change of mode, senders must be told of it before a snapshot can be trusted to miss nothing.
        if configuration.follow(control, holds::read(), &mut work.scheduler) {
            reader.start_over(work);
        } else if configuration.mode().is_delivering() {
            reader.read(work, configuration.settings(), loads, drawn, now);
        }
    }

    /// Requests end and start meanwhile. What they bring is kept aside, as if it had come after the write.
    fn write_part(&mut self, part: &Part, began_at: Time) -> Result<Result<Written, String>, NotDone> {
        let may_start = self.may_start();
        let Self { configuration, reader, dispatcher, writer, slot, changes_seen, .. } = self;
        let (mut sending, unwritten) = self.work.sending(&mut self.findings);
        let (tenants, mut next_at, mut is_halfway) = (sending.tenants, now() + REQUEST_GAP, false);
        let mut meanwhile = || {
            if !may_start || now() < next_at {
                return;
            }
            is_halfway = true;
            dispatcher.collect_outcomes(&mut sending, configuration.settings(), now());
            if slot.take_change(changes_seen) {
                reader.hear_of_change();
            }
            if !reader.has_unread_change() && !process::is_asked_to_stop() {
                dispatcher.start_requests(&mut sending, configuration, now());
            }
            (next_at, is_halfway) = (now() + REQUEST_GAP, false);
        };
        let write = || writer.write(tenants, unwritten, part, began_at, &mut meanwhile);
        let done = session::transact_unless_refused(self.extension, write);
        // The transaction would pass it off as a refusal.
        assert!(!is_halfway, "requests were left in disorder during a write");
        done
    }

    fn write(&mut self) -> bool {
        let is_written = self.write_round();
        self.findings.move_to(&mut self.work.unwritten);
        is_written
    }

    fn write_round(&mut self) -> bool {
        let (may_start, now) = (self.may_start(), now());
        self.writer.begin_round(&mut self.work, may_start, now);
        while let Some(part) = self.writer.next_part(&mut self.work) {
            let (part, done) = match self.write_part(&part, now) {
                Ok(Ok(written)) => (part, Ok(written)),
                Ok(Err(reason)) => match self.writer.note_refusal(&self.work, part, &reason) {
                    Some(part) => (part, Err(NotDone::Failed(reason))),
                    None => continue,
                },
                Err(cause) => (part, Err(cause)),
            };
            let Some(written) = self.note_end(true, done) else {
                self.writer.give_back(&mut self.work, part, now);
                if !self.writer.has_ready(&self.work) {
                    self.backoff.allow_reading();
                }
                return false;
            };
            self.writer.apply(&mut self.work, part, written, now);
        }
        // Also if all was set aside.
        self.backoff.note_success();
        true
    }
}
