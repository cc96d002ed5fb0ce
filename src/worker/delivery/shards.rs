//! Delivers for the shards that are on this node, each with an engine of its own. A shard that is to move is given up.

use std::os::fd::RawFd;
use std::rc::Rc;
use std::time::Duration;

use pgrx::pg_sys::Oid;

use super::clock_steps::ClockSteps;
use super::configuration::Mode;
use super::engine::Engine;
use super::failing::FailingReporter;
use super::request::RequestId;
use super::totals::TotalsKeeper;
use super::verifier::Verifier;
use crate::citus::cluster::{self, Cluster};
use crate::citus::shard_lock::Hold;
use crate::clock::now;
use crate::pg::scope::{self, LocalShard, Scope};
use crate::pg::shmem::registry::{Counts, OwnSlot, Wakeup};
use crate::pg::{report, spi, transaction};
use crate::policy::delivery::shard::Share;
use crate::policy::event::OPERATIONS_TENANT;
use crate::policy::time::Time;
use crate::store::home::{self, Home};
use crate::store::order;
use crate::transport::io_thread::IoThread;
use crate::worker::session;

const REVIEW_GAP: Duration = Duration::from_millis(100);
/// How long requests in flight may hold up a move, and the sends that wait behind it.
const GRACE: Duration = Duration::from_millis(750);

struct ShardWorker {
    shard: Rc<LocalShard>,
    engine: Engine,
    verifier: Verifier,
    clock_steps: ClockSteps,
    failing: FailingReporter,
    totals: TotalsKeeper,
    leave_by: Option<Time>,
    /// Last, so that it is dropped after the engine has abandoned its requests.
    hold: Hold,
}

impl ShardWorker {
    fn within<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        scope::within(&Scope::Shard(self.shard.clone()), || work(self))
    }

    fn write_what_is_due(&mut self, is_leaving: bool) {
        self.engine.set_stopping(is_leaving || self.leave_by.is_some());
        self.engine.write_what_is_due();
    }

    fn step(&mut self, is_first: bool, is_leaving: bool) {
        let (engine, is_leaving) = (&mut self.engine, is_leaving || self.leave_by.is_some());
        engine.read_what_is_due();
        if self.clock_steps.restart_waits(engine.mode() == Mode::Delivering) {
            engine.hear(Wakeup::default());
        }
        let failing_after = engine.may_start().then_some(engine.configuration().settings().failing_after);
        self.failing.step(failing_after, engine.counts().attempted, false);
        self.verifier.step(engine.configuration(), is_first && engine.may_start());
        let may_write = is_first && !is_leaving && matches!(engine.mode(), Mode::Delivering | Mode::Paused);
        self.totals.step(may_write, !engine.has_requests_in_flight(), false);
        engine.tracer().review();
    }

    fn wake_at(&self) -> impl Iterator<Item = Time> {
        let correct_at = (!self.clock_steps.is_idle()).then_some(Time(0));
        let times = [self.engine.wake_at(), self.failing.wake_at(), self.totals.wake_at(), correct_at, self.leave_by];
        times.into_iter().flatten().chain([self.verifier.timer.wake_at()])
    }

    /// A move copies only what is in the WAL's files.
    fn finish(&mut self) {
        self.engine.flush();
        transaction::flush_last_commit();
        self.engine.tracer().finish();
    }
}

pub struct Shards {
    name: String,
    extension: Oid,
    share: Share,
    slot: OwnSlot,
    cluster: Option<Rc<Cluster>>,
    workers: Vec<ShardWorker>,
    review_at: Time,
    /// Of the shards that have gone.
    counts: Counts,
}

impl Shards {
    pub fn new(name: String, share: Share, slot: OwnSlot, extension: Oid) -> Self {
        let (cluster, workers, counts) = (None, Vec::new(), Counts::default());
        Self { name, extension, share, slot, cluster, workers, review_at: Time(0), counts }
    }

    pub fn is_distributed(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.workers.iter().map(|worker| &worker.engine)
    }

    pub fn sockets(&self) -> impl Iterator<Item = RawFd> {
        self.engines().map(Engine::socket)
    }

    pub fn counts(&self) -> Counts {
        self.engines().map(Engine::counts).fold(self.counts, Counts::plus)
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.workers.iter().flat_map(ShardWorker::wake_at).chain(self.is_distributed().then_some(self.review_at)).min()
    }

    pub fn follow_reload(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.engine.follow_reload());
    }

    /// Leaves in it what is for the node's own store.
    pub fn hear(&mut self, wakeup: &mut Wakeup) {
        let Some(cluster) = &self.cluster else { return };
        // The hash of any other name depends on the database's encoding.
        let shard_of = |tenant: &str| tenant.is_ascii().then(|| cluster.shard_of_bytes(tenant.as_bytes()).id);
        let named: Vec<_> = wakeup
            .tenants
            .extract_if(.., |name| name != OPERATIONS_TENANT)
            .map(|name| (shard_of(&name), name))
            .collect();
        for worker in &mut self.workers {
            let own = named.iter().filter(|(shard, _)| shard.is_none_or(|id| id == worker.shard.id));
            let own = Wakeup { tenants: own.map(|(_, name)| name.clone()).collect(), ..*wakeup };
            if own.sweep || own.control || !own.tenants.is_empty() {
                worker.verifier.timer.hear(&own);
                worker.engine.hear(own);
            }
        }
    }

    pub fn write_what_is_due(&mut self, is_leaving: bool) {
        self.workers.iter_mut().for_each(|worker| worker.within(|worker| worker.write_what_is_due(is_leaving)));
    }

    /// The rest of a step. Returns whether a shard has come or gone. They share the I/O thread and sockets of the `own` store.
    pub fn step(&mut self, own: &mut Engine, is_leaving: bool) -> bool {
        let is_first = self.share.index == 0;
        self.workers.iter_mut().for_each(|worker| worker.within(|worker| worker.step(is_first, is_leaving)));
        let has_gone = self
            .give_up(|worker| worker.leave_by.is_some_and(|at| at <= now() || !worker.engine.has_requests_in_flight()));
        if !cluster::is_loaded() || now() < self.review_at {
            return has_gone;
        }
        self.review_at = now() + REVIEW_GAP;
        for worker in self.workers.iter_mut().filter(|worker| worker.hold.is_wanted()) {
            worker.leave_by.get_or_insert(now() + GRACE);
        }
        !is_leaving && self.review(own) || has_gone
    }

    fn give_up(&mut self, is_to_go: impl Fn(&ShardWorker) -> bool) -> bool {
        let gone: Vec<_> = self.workers.extract_if(.., |worker| is_to_go(worker)).collect();
        let any = !gone.is_empty();
        for mut worker in gone {
            worker.within(ShardWorker::finish);
            self.counts = self.counts.plus(worker.engine.counts());
            spi::drop_plans_of(worker.shard.key.into());
        }
        any
    }

    fn review(&mut self, own: &mut Engine) -> bool {
        let look = || {
            let cluster = Cluster::distributed();
            let key = |shard: &cluster::Shard| Some(cluster.as_ref()?.local(shard.id)?.key);
            let here: Vec<_> =
                cluster.iter().flat_map(|it| it.shards_here()).map(|shard| (shard.id, key(shard))).collect();
            // A node's own tables stay empty, so nothing else would claim it.
            if cluster.is_some() && self.cluster.is_none() && Home::read().is_unused() {
                home::claim();
            }
            (cluster, here)
        };
        let Ok((cluster, here)) = session::transact(self.extension, look) else { return false };
        self.cluster = cluster;
        let mut has_changed = self.give_up(|worker| !here.contains(&(worker.shard.id, Some(worker.shard.key))));
        for (id, _) in &here {
            if self.workers.iter().all(|worker| worker.shard.id != *id) {
                let worker = self.take(*id, own.io_thread());
                has_changed |= worker.is_some();
                self.workers.extend(worker);
            }
        }
        let engines = self.workers.iter_mut().map(|worker| &mut worker.engine);
        engines.chain([own]).for_each(|engine| engine.share_descriptors(here.len()));
        has_changed
    }

    fn take(&self, id: i64, io: &IoThread<RequestId>) -> Option<ShardWorker> {
        let Self { extension, share, slot, .. } = *self;
        let take = || {
            let (hold, shard) = Hold::try_take(id)?;
            scope::within(&Scope::Shard(shard.clone()), order::pass_stored_numbers);
            Some((hold, shard))
        };
        let (hold, shard) = session::transact(extension, take).ok()??;
        let cannot_start = |error: &_| report::log(&format!("hookline worker cannot start a shard's engine: {error}"));
        let engine = io.share().and_then(|io| Engine::new(self.name.clone(), share, slot, extension, io));
        let mut engine = engine.inspect_err(cannot_start).ok()?;
        engine.tracer().configure();
        Some(ShardWorker {
            shard,
            engine,
            verifier: Verifier::new(extension),
            clock_steps: ClockSteps::new(extension, share),
            failing: FailingReporter::new(extension, share, false),
            totals: TotalsKeeper::new(extension),
            leave_by: None,
            hold,
        })
    }

    /// Writes the results that there are, before the process exits.
    pub fn finish(&mut self) {
        self.give_up(|_| true);
    }
}
