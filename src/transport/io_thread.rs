//! The thread that makes requests. Requests go in by a channel; outcomes come back with a byte on a socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::attempt::{Outcome, Request};

/// Each name that is being resolved holds one.
const MAX_LOOKUP_THREADS: usize = 512;
const LOOKUP_STACK_BYTES: usize = 512 << 10;
const STACK_BYTES: usize = 8 << 20;

struct Returns<K> {
    outcomes: Mutex<Vec<(K, Outcome)>>,
    bell: UnixStream,
}

/// Dropping this abandons the requests in flight and waits for nothing.
pub struct IoThread<K> {
    requests: UnboundedSender<Vec<(K, Request)>>,
    returns: Arc<Returns<K>>,
    heard: UnixStream,
}

impl<K: Send + 'static> IoThread<K> {
    /// Call this with all signals blocked: the new threads inherit the mask, and must never run a handler.
    pub fn spawn() -> io::Result<Self> {
        let (bell, heard) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        heard.set_nonblocking(true)?;
        let returns = Arc::new(Returns { outcomes: Mutex::default(), bell });
        let (requests, mut inbox) = unbounded_channel::<Vec<(K, Request)>>();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUP_THREADS)
            .thread_stack_size(LOOKUP_STACK_BYTES)
            .build()?;
        let thread_returns = returns.clone();
        let serve = async move {
            while let Some(batch) = inbox.recv().await {
                for (key, request) in batch {
                    let returns = thread_returns.clone();
                    tokio::spawn(async move { returns.give(key, request.attempt().await) });
                }
            }
        };
        std::thread::Builder::new().name("hookline-io".into()).stack_size(STACK_BYTES).spawn(move || {
            runtime.block_on(serve);
            runtime.shutdown_background();
        })?;
        Ok(Self { requests, returns, heard })
    }

    pub fn submit(&self, requests: Vec<(K, Request)>) {
        assert!(requests.is_empty() || self.requests.send(requests).is_ok(), "the I/O thread has ended");
    }

    /// Readable when `take_outcomes` may have something.
    pub fn socket(&self) -> RawFd {
        self.heard.as_raw_fd()
    }

    pub fn take_outcomes(&self) -> Vec<(K, Outcome)> {
        // With no byte waiting this fails, and there is nothing to clear.
        drop((&self.heard).read(&mut [0; 64]));
        std::mem::take(&mut self.returns.outcomes.lock().unwrap())
    }
}

impl<K> Returns<K> {
    fn give(&self, key: K, outcome: Outcome) {
        let mut outcomes = self.outcomes.lock().unwrap();
        outcomes.push((key, outcome));
        let is_first = outcomes.len() == 1;
        drop(outcomes);
        if is_first {
            // This fails only if the socket is full or closed, and then nobody needs another byte.
            drop((&self.bell).write(&[0]));
        }
    }
}
