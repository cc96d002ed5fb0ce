//! The thread that makes requests. Requests go in by a channel; outcomes come back with a byte on a socket.

use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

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

async fn serve<K: Send + 'static, E: IoTask>(
    mut inbox: UnboundedReceiver<Vec<(K, E)>>,
    returns: Arc<ThreadQueue<(K, Outcome)>>,
    has_answered: Arc<AtomicBool>,
) {
    let (mut batches, mut waiting, cold_starts) = (Vec::new(), StartOrder::new(), Arc::new(ColdStarts::new()));
    while !inbox.is_closed() {
        if waiting.is_empty() || !inbox.is_empty() {
            inbox.recv_many(&mut batches, usize::MAX).await;
            has_answered.store(true, Relaxed);
        }
        for (key, request) in batches.drain(..).flatten() {
            let is_urgent = request.urgency() == Urgency::Urgent;
            waiting.join((key, request), is_urgent);
        }
        for (key, request) in waiting.by_ref().take(STARTS_IN_A_ROW) {
            let (returns, limit) = (returns.clone(), (request.urgency() == Urgency::Cold).then(|| cold_starts.clone()));
            tokio::spawn(async move {
                let running = pin!(request.run());
                let outcome = match limit {
                    Some(limit) => limit.run(running).await,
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

/// Dropping this abandons the requests in flight and waits for nothing.
pub struct IoThread<K, E = OutgoingRequest> {
    requests: UnboundedSender<Vec<(K, E)>>,
    returns: Arc<ThreadQueue<(K, Outcome)>>,
    /// Set by the thread whenever it takes a batch.
    has_answered: Arc<AtomicBool>,
    probed_at: Cell<Instant>,
}

impl<K: Send + 'static, E: IoTask> IoThread<K, E> {
    /// Call this with all signals blocked: the new threads inherit the mask, and must never run a handler.
    pub fn spawn() -> io::Result<Self> {
        let returns = Arc::new(ThreadQueue::new()?);
        let (requests, inbox) = unbounded_channel();
        let (thread_returns, unannounced) = (returns.clone(), returns.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .event_interval(POLLS_BETWEEN_READS)
            .on_thread_park(move || unannounced.announce())
            .max_blocking_threads(lookup_slots::MAX_THREADS)
            .thread_stack_size(LOOKUP_STACK_BYTES)
            .build()?;
        let has_answered = Arc::new(AtomicBool::new(true));
        let serve = serve(inbox, thread_returns, has_answered.clone());
        std::thread::Builder::new().name("hookline-io".into()).stack_size(STACK_BYTES).spawn(move || {
            runtime.block_on(serve);
            runtime.shutdown_background();
        })?;
        Ok(Self { requests, returns, has_answered, probed_at: Cell::new(Instant::now()) })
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
