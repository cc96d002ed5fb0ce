//! The thread that makes requests. Requests go in by a channel; outcomes come back with a byte on a socket.

use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::attempt::{Outcome, OutgoingRequest};
use super::cold_starts::ColdStarts;
use super::http::lookup_slots;
use super::shaping::STACK_BYTES;
use super::start_order::StartOrder;
use super::thread_queue::ThreadQueue;
use crate::policy::delivery::scheduler::Urgency;

const LOOKUP_STACK_BYTES: usize = 512 << 10;
/// Waking the main thread costs about as much as a request. So it is woken for this many, or when there is a lull.
const OUTCOMES_PER_WAKE: usize = 24;
/// After so many, the thread reads the answers that have come. The next requests then reuse their connections and memory.
const STARTS_IN_A_ROW: usize = 16;
/// Enough for all the steps of that many requests, so that none pile up.
const POLLS_BETWEEN_READS: u32 = 8 * STARTS_IN_A_ROW as u32;
const PROBE_GAP: Duration = Duration::from_secs(1);

type Returns<K> = ThreadQueue<(K, Outcome)>;

/// What the thread can be asked to do.
pub trait IoTask: Send + 'static {
    fn run(self) -> impl Future<Output = Outcome> + Send;

    fn urgency(&self) -> Urgency {
        Urgency::Usual
    }
}

impl IoTask for OutgoingRequest {
    fn run(self) -> impl Future<Output = Outcome> + Send {
        self.attempt()
    }

    fn urgency(&self) -> Urgency {
        self.urgency
    }
}

impl IoTask for BoxFuture<'static, Outcome> {
    fn run(self) -> impl Future<Output = Outcome> + Send {
        self
    }
}

/// Common to all who share the thread, so that together they have no more requests under way than one would.
struct Pacing {
    turn_to_start: tokio::sync::Mutex<()>,
    cold_starts: ColdStarts,
}

async fn serve<K: Send + 'static, E: IoTask>(
    mut inbox: UnboundedReceiver<Vec<(K, E)>>,
    returns: Arc<Returns<K>>,
    has_answered: Arc<AtomicBool>,
    pacing: Arc<Pacing>,
) {
    let (mut batches, mut waiting) = (Vec::new(), StartOrder::new());
    // Dropping it ends them.
    let mut started = JoinSet::new();
    loop {
        if waiting.is_empty() || !inbox.is_empty() {
            inbox.recv_many(&mut batches, usize::MAX).await;
            has_answered.store(true, Relaxed);
        }
        let _turn = pacing.turn_to_start.lock().await;
        if inbox.is_closed() {
            return;
        }
        while started.try_join_next().is_some() {}
        for (key, request) in batches.drain(..).flatten() {
            let is_urgent = request.urgency() == Urgency::Urgent;
            waiting.join((key, request), is_urgent);
        }
        for (key, request) in waiting.by_ref().take(STARTS_IN_A_ROW) {
            let (returns, limit) = (returns.clone(), (request.urgency() == Urgency::Cold).then(|| pacing.clone()));
            started.spawn(async move {
                let running = pin!(request.run());
                let outcome = match limit {
                    Some(limit) => limit.cold_starts.run(running).await,
                    None => running.await,
                };
                returns.put_quietly((key, outcome), OUTCOMES_PER_WAKE);
            });
        }
        if !waiting.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}

/// The thread ends when this is dropped.
struct Running<K> {
    runtime: Handle,
    /// Those of all who share it.
    returns: Arc<Mutex<Vec<Weak<Returns<K>>>>>,
    pacing: Arc<Pacing>,
    _until_dropped: oneshot::Sender<()>,
}

/// Dropping this abandons its requests in flight and waits for nothing.
pub struct IoThread<K, E = OutgoingRequest> {
    running: Arc<Running<K>>,
    requests: UnboundedSender<Vec<(K, E)>>,
    returns: Arc<Returns<K>>,
    /// Set by the thread whenever it takes a batch.
    has_answered: Arc<AtomicBool>,
    probed_at: Cell<Instant>,
}

impl<K: Send + 'static, E: IoTask> IoThread<K, E> {
    /// Call this with all signals blocked: the new threads inherit the mask, and must never run a handler.
    pub fn spawn() -> io::Result<Self> {
        let returns = Arc::<Mutex<Vec<Weak<Returns<K>>>>>::default();
        let unannounced = returns.clone();
        let announce =
            move || unannounced.lock().unwrap().iter().filter_map(Weak::upgrade).for_each(|it| it.announce());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .event_interval(POLLS_BETWEEN_READS)
            .on_thread_park(announce)
            .max_blocking_threads(lookup_slots::MAX_THREADS)
            .thread_stack_size(LOOKUP_STACK_BYTES)
            .build()?;
        let (_until_dropped, dropped) = oneshot::channel();
        let pacing = Arc::new(Pacing { turn_to_start: Default::default(), cold_starts: ColdStarts::new() });
        let running = Arc::new(Running { runtime: runtime.handle().clone(), returns, pacing, _until_dropped });
        std::thread::Builder::new().name("hookline-io".into()).stack_size(STACK_BYTES).spawn(move || {
            runtime.block_on(dropped).ok();
            runtime.shutdown_background();
        })?;
        Self::on(running)
    }

    /// The same thread, with requests and outcomes of its own.
    pub fn share(&self) -> io::Result<Self> {
        Self::on(self.running.clone())
    }

    fn on(running: Arc<Running<K>>) -> io::Result<Self> {
        let (returns, has_answered) = (Arc::new(ThreadQueue::new()?), Arc::new(AtomicBool::new(true)));
        let mut all_returns = running.returns.lock().unwrap();
        all_returns.retain(|kept| kept.strong_count() > 0);
        all_returns.push(Arc::downgrade(&returns));
        drop(all_returns);
        let (requests, inbox) = unbounded_channel();
        running.runtime.spawn(serve(inbox, returns.clone(), has_answered.clone(), running.pacing.clone()));
        Ok(Self { running, requests, returns, has_answered, probed_at: Cell::new(Instant::now()) })
    }

    pub fn submit(&self, requests: Vec<(K, E)>) {
        assert!(requests.is_empty() || self.requests.send(requests).is_ok(), "the I/O thread has ended");
    }

    /// How long an empty batch has waited for the thread. No time-out ends a request while the thread is blocked.
    pub fn unresponsive_for(&self) -> Duration {
        if self.probed_at.get().elapsed() >= PROBE_GAP && self.has_answered.swap(false, Relaxed) {
            self.probed_at.set(Instant::now());
            // A thread that has ended gives no answer either.
            self.requests.send(Vec::new()).ok();
        }
        self.probed_at.get().elapsed()
    }

    /// Readable when `take_outcomes` may have something.
    pub fn socket(&self) -> RawFd {
        self.returns.socket()
    }

    pub fn take_outcomes(&self) -> Vec<(K, Outcome)> {
        self.returns.take()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::BorrowedFd;
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::{RecvTimeoutError, channel};

    use futures_util::FutureExt;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    type Thread = IoThread<u8, BoxFuture<'static, Outcome>>;

    fn awaited_keys(io: &Thread) -> Vec<u8> {
        // SAFETY: the socket is open for as long as `io` is borrowed.
        let mut socket = UnixStream::from(unsafe { BorrowedFd::borrow_raw(io.socket()) }.try_clone_to_owned().unwrap());
        let began_at = Instant::now();
        while socket.read(&mut [0]).is_err() {
            assert!(began_at.elapsed() < PATIENCE, "no outcome was announced");
            std::thread::yield_now();
        }
        io.take_outcomes().into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn those_who_share_a_thread_get_and_abandon_only_their_own_requests() {
        let first = Thread::spawn().unwrap();
        let second = first.share().unwrap();
        let start = |io: &Thread, key| {
            let ((answer, answered), (report, reports)) = (oneshot::channel::<()>(), channel());
            let request = async move {
                report.send(std::thread::current().id()).unwrap();
                answered.await.ok();
                Outcome::default()
            };
            io.submit(vec![(key, request.boxed())]);
            (answer, reports.recv_timeout(PATIENCE).unwrap(), reports)
        };
        let (_unanswered, first_thread, abandoned) = start(&first, 1);
        let (answer, second_thread, _) = start(&second, 2);
        assert_eq!(first_thread, second_thread);

        drop(first);
        assert_eq!(abandoned.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
        answer.send(()).unwrap();
        assert_eq!(awaited_keys(&second), [2]);
    }
}
