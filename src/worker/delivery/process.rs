//! The life of a delivery worker's process: start, loop, and get out of the way.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::assignment::Assignment;
use super::configuration::Mode;
use super::engine::Engine;
use super::idleness::Idleness;
use super::shards::Shards;
use super::side_tasks::{Course, SideTasks};
use super::{networks, worker_name};
use crate::clock::{self, now};
use crate::pg::background::{self, worker_entry};
use crate::pg::scope::{self, Scope};
use crate::pg::shmem::registry::{self, Counts, OwnSlot, Status};
use crate::pg::shmem::resting::Rest;
use crate::pg::shmem::run_state::SharedRunState;
use crate::pg::waiter::Waiter;
use crate::pg::{allocator, catalog, gucs, locks, planner, process, report, transaction};
use crate::policy::delivery::shard::Share;
use crate::policy::delivery::worker_slots::Order;
use crate::policy::time::{MINUTE, Time};
use crate::store::control;
use crate::transport::io_thread::IoThread;
use crate::worker::session::{self, Purpose};

/// How soon a worker notices that a DROP DATABASE waits for it.
const TICK: Duration = Duration::from_millis(250);
const REVIEW_GAP: Duration = Duration::from_millis(200);
const SHARD_POLL: Duration = Duration::from_millis(20);
const PUBLISH_GAP: Duration = Duration::from_millis(5);
/// How long requests in flight may take to end when somebody waits for the worker to leave, and when nobody does.
const SHORT_GRACE: Duration = Duration::from_millis(750);
const LONG_GRACE: Duration = Duration::from_secs(3);

worker_entry!("hookline_worker_main" => main);

enum Duty {
    Resident { launcher: u32 },
    OneRun(SharedRunState),
}

struct Worker {
    duty: Duty,
    share: Share,
    slot: OwnSlot,
    tasks: SideTasks,
    shards: Shards,
    status: Status,
    /// What the worker left that gave up its slot before this one.
    resumed: Option<Rest>,
    idleness: Idleness,
    owns_shards: bool,
    drain_request: u64,
    tick_at: Time,
    stop_by: Option<Time>,
}

fn main() {
    let (database, assignment) = Assignment::mine();
    let (duty, share) = match assignment {
        Assignment::Resident { share, launcher } => (Duty::Resident { launcher }, share),
        Assignment::OneRun { run } => match SharedRunState::attach(run) {
            Some(run) => (Duty::OneRun(run), Share::ALL),
            None => return,
        },
    };
    allocator::use_mimalloc();
    process::connect(database);
    scope::enter(Scope::Own);
    clock::keep_steady();
    let extension = match session::begin(Purpose::OwnQueries) {
        Ok(Some(extension)) => extension,
        Ok(None) => return registry::report_absent(),
        Err(message) => return report::log(&format!("hookline worker cannot start: {message}")),
    };
    let is_resident = matches!(duty, Duty::Resident { .. });
    let (slot, resumed) = OwnSlot::take(share, is_resident, now());
    let has_prepared = || transaction::run(control::has_prepared_transactions) != Ok(false);
    if is_resident && gucs::allows_prepared_transactions() && has_prepared() {
        slot.note_prepared();
    }
    let before = resumed.map(|rest| rest.status).unwrap_or_default();
    let run = if let Duty::OneRun(run) = &duty { Some(run.handle()) } else { None };
    let mut worker = Worker {
        duty,
        share,
        slot,
        tasks: SideTasks::new(extension, share, run, resumed),
        shards: Shards::new(worker_name(share, is_resident), share, slot, extension),
        status: Status { counts: before.counts, drained: before.drained, ..Status::default() },
        resumed,
        idleness: Idleness::new(now()),
        owns_shards: false,
        drain_request: 0,
        tick_at: Time(0),
        stop_by: None,
    };
    if !worker.own_shards() {
        return worker.finish_run();
    }
    let io = process::with_signals_blocked(IoThread::spawn);
    match io.and_then(|io| Engine::new(worker_name(share, is_resident), share, slot, extension, io)) {
        Ok(mut engine) => planner::assuming_large_tables(|| worker.serve(&mut engine)),
        Err(error) => report::log(&format!("hookline worker cannot start its I/O thread: {error}")),
    }
}

impl Worker {
    /// Waits for whoever has them: a worker on its way out, or a run of `process()`.
    fn own_shards(&mut self) -> bool {
        while !locks::try_own_shards(&self.share.shards()) {
            background::follow_reload();
            let residents_have_come = || registry::workers().iter().any(|worker| worker.is_resident);
            if self.grace_to_stop().is_some() || matches!(self.duty, Duty::OneRun(_)) && residents_have_come() {
                return false;
            }
            self.slot.publish(Status { heartbeat_at: now(), ..self.status }, &[]);
            process::wait(None, SHARD_POLL);
        }
        self.owns_shards = true;
        true
    }

    /// If the worker should stop: how long its requests in flight may take.
    fn grace_to_stop(&mut self) -> Option<Duration> {
        let (is_clock_stepped, is_tick) = (clock::step().is_some(), self.tick_at <= now());
        if is_tick {
            self.tick_at = now() + TICK;
        }
        let is_orphan = || matches!(self.duty, Duty::Resident { launcher } if launcher != registry::launcher_pid());
        if process::is_asked_to_stop() || is_tick && (locks::is_database_wanted(catalog::database()) || is_orphan()) {
            return Some(SHORT_GRACE);
        }
        match &self.duty {
            _ if is_tick && self.owns_shards && locks::is_shard_wanted(self.share.index) => Some(LONG_GRACE),
            _ if !gucs::ENABLED.get() || is_clock_stepped => Some(LONG_GRACE),
            Duty::Resident { .. } => (gucs::WORKERS.get() as usize != self.share.of).then_some(LONG_GRACE),
            Duty::OneRun(run) => run.is_time_up.load(Relaxed).then_some(MINUTE * 5),
        }
    }

    fn serve(&mut self, engine: &mut Engine) {
        engine.tracer().configure();
        let mut waiter = Waiter::new(&[engine.socket()]);
        let (mut review_at, mut wake_at_rest) = (now(), None);
        while engine.mode() != Mode::Dropped {
            if background::follow_reload() {
                networks::forget();
                engine.follow_reload();
                self.shards.follow_reload();
            }
            if let Some(grace) = self.grace_to_stop() {
                self.stop_by = Some(self.stop_by.unwrap_or(Time(i64::MAX)).min(now() + grace));
            }
            let order = self.slot.order();
            let course = match order {
                _ if self.stop_by.is_some() => Course::Stopping,
                Order::Stay => Course::Staying,
                Order::Rest => Course::Resting,
                Order::GiveWay => Course::GivingWay,
            };
            let is_leaving = course.is_leaving();
            engine.set_stopping(is_leaving);
            engine.write_what_is_due();
            self.shards.write_what_is_due(is_leaving);
            if let Some((mut wakeup, drain_request)) = engine.wants_wakeups().then(|| self.slot.take_wakeup()).flatten()
            {
                self.drain_request = drain_request;
                self.idleness.note_work(now());
                self.tasks.hear(&wakeup);
                self.shards.hear(&mut wakeup);
                engine.hear(wakeup);
            }
            engine.read_what_is_due();
            if self.shards.step(engine, is_leaving) {
                waiter = Waiter::new(&self.shards.sockets().chain([engine.socket()]).collect::<Vec<_>>());
                self.tasks.hear_of_shards();
            }
            let has_requests = self.engines(engine).any(Engine::has_requests_in_flight);
            self.tasks.step(engine, course, has_requests);
            engine.tracer().review();
            let is_quiet = !has_requests && !self.tasks.is_handling();
            if self.stop_by.is_some_and(|at| is_quiet || at <= now()) {
                engine.flush();
                break;
            }
            if !is_quiet || is_leaving {
                self.idleness.note_work(now());
            } else if order == Order::Rest || review_at <= now() {
                let next_work_at = || self.next_work_at(engine);
                self.idleness = self.idleness.reviewed(now(), next_work_at);
                review_at = now() + REVIEW_GAP;
            }
            wake_at_rest = self.leaves_until(order, engine);
            if wake_at_rest.is_some() {
                engine.flush();
                break;
            }
            if matches!(self.duty, Duty::OneRun(_))
                && self.tasks.may_end_run()
                && (engine.is_drained() && self.tasks.has_finished_run() || engine.problem().is_some() && is_quiet)
            {
                engine.flush();
                break;
            }
            let publish_at = self.publish(engine, is_leaving);
            transaction::report_statistics();
            let times = [engine.wake_at(), self.shards.wake_at(), self.tasks.wake_at(), publish_at, self.stop_by];
            let wake_at = times.into_iter().flatten().fold(self.tick_at, Time::min);
            // A wait for a lock clears the latch, and while a wakeup is not taken nobody sets it again.
            let has_missed_wakeup = engine.wants_wakeups() && self.slot.has_wakeup();
            let timeout = if has_missed_wakeup { Duration::ZERO } else { wake_at.since(now()).min(TICK) };
            waiter.wait(timeout);
        }
        if engine.mode() == Mode::Dropped {
            registry::report_dropped();
        }
        self.shards.finish();
        self.tasks.finish();
        engine.tracer().finish();
        self.publish(engine, wake_at_rest.is_some());
        if let Some(wake_at) = wake_at_rest {
            return self.give_up_slot(engine, wake_at);
        }
        if engine.problem().is_none() && engine.mode() != Mode::OutdatedSchema && !self.tasks.lacks_slot() {
            self.finish_run();
        }
    }

    /// The present if there is work now, or anything that a new worker would not find.
    fn next_work_at(&self, engine: &Engine) -> Option<Time> {
        let is_settled = engine.mode() != Mode::Starting
            && engine.trouble().is_none()
            && self.status.drained >= self.drain_request
            && !self.shards.is_distributed()
            && self.tasks.is_settled()
            && engine.is_drained();
        [(!is_settled).then(now), engine.next_work_at(), self.tasks.next_work_at()].into_iter().flatten().min()
    }

    /// If the worker can now give up its slot as the launcher has asked: when it needs one again.
    fn leaves_until(&self, order: Order, engine: &Engine) -> Option<Time> {
        let is_under_way = self.engines(engine).any(Engine::has_requests_in_flight) || self.tasks.is_under_way();
        match order {
            _ if self.stop_by.is_some() || is_under_way => None,
            Order::Stay => None,
            Order::Rest => {
                self.idleness.rest_until().map(|at| self.tasks.next_report_at().map_or(at, |report| at.min(report)))
            }
            Order::GiveWay => Some(now()),
        }
    }

    fn give_up_slot(&mut self, engine: &mut Engine, wake_at: Time) {
        let prune_at = self.tasks.leave_retention_running();
        engine.hand_over_debts();
        self.slot.give_up(Status { counts: self.counts(engine), ..self.status }, wake_at, prune_at);
    }

    /// That of the node's own store, and those of its shards.
    fn engines<'a>(&'a self, own: &'a Engine) -> impl Iterator<Item = &'a Engine> {
        [own].into_iter().chain(self.shards.engines())
    }

    /// With those from before it rested.
    fn counts(&self, engine: &Engine) -> Counts {
        self.resumed
            .iter()
            .fold(engine.counts().plus(self.shards.counts()), |counts, rest| counts.plus(rest.status.counts))
    }

    fn finish_run(&self) {
        if let Duty::OneRun(run) = &self.duty {
            run.has_finished.store(true, Relaxed);
        }
    }

    /// Returns when to call it again, if it was too soon after the last time.
    fn publish(&mut self, engine: &Engine, is_leaving: bool) -> Option<Time> {
        let Counts { dispatched, attempted, succeeded, failed, .. } = engine.counts();
        if let Duty::OneRun(run) = &self.duty {
            run.counts
                .iter()
                .zip([dispatched, attempted, succeeded, failed])
                .for_each(|(count, value)| count.store(value, Relaxed));
        }
        let state = self.engines(engine).find(|engine| engine.trouble().is_some()).unwrap_or(engine).state();
        let not_before = self.status.heartbeat_at + PUBLISH_GAP;
        if state == self.status.state && (self.status.heartbeat_at..not_before).contains(&now()) {
            return Some(not_before);
        }
        let is_drained = self.status.drained < self.drain_request
            && (!is_leaving || self.stop_by.is_some())
            && self.engines(engine).all(Engine::is_drained)
            && self.tasks.is_drained();
        let drained = if is_drained { self.drain_request } else { self.status.drained };
        self.status = Status {
            state,
            heartbeat_at: now(),
            counts: self.counts(engine),
            drained,
            cannot_prune: self.tasks.cannot_prune(),
            is_idle: self.idleness.rest_until().is_some(),
            worked_at: self.idleness.worked_at(),
        };
        self.engines(engine).find_map(Engine::trouble).into_iter().for_each(|problem| self.slot.publish_error(problem));
        self.slot.publish(
            self.status,
            &self
                .engines(engine)
                .flat_map(Engine::in_flight)
                .map(|delivery| registry::InFlight { delivery: delivery.ulid, attempts: delivery.attempts })
                .collect::<Vec<_>>(),
        );
        None
    }
}
