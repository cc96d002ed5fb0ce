//! Ends a Kafka request when the broker reports a quota.
//!
//! The client would wait and send the records again, although they are stored, for as long as the quota is exceeded.
//! It tells of that only in a log event.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::Poll;

use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};

thread_local! {
    static IS_THROTTLED: Cell<bool> = const { Cell::new(false) };
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, event: &Metadata) -> bool {
        event.target() == "rskafka::backoff" && event.fields().field("throttle").is_some()
    }

    fn event(&self, _: &Event) {
        IS_THROTTLED.set(true);
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

pub async fn unless_throttled<T>(request: impl Future<Output = T>) -> Option<T> {
    static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Listener));
    let mut request = pin!(request);
    poll_fn(|context| {
        let polled = dispatcher::with_default(&LISTENER, || request.as_mut().poll(context));
        if IS_THROTTLED.take() { Poll::Ready(None) } else { polled.map(Some) }
    })
    .await
}
