//! Limits the requests of a broadcast, each of which goes to an endpoint that has limits of its own to spare.
//!
//! While receivers are quick, more at once would only take more connections, and their memory. A request that takes long no
//! longer counts, so slow receivers get the slots that they need.

use std::pin::Pin;
use std::time::Duration;

use tokio::sync::Semaphore;

const MOST: usize = 64;
/// A request counts for these in a row. A pause of this thread, which is not the receiver's fault, uses up only one.
const QUICK_WAITS: [Duration; 3] = [Duration::from_millis(6), Duration::from_millis(2), Duration::from_millis(2)];

pub struct ColdStarts(Semaphore);

impl ColdStarts {
    pub fn new() -> Self {
        Self(Semaphore::new(MOST))
    }

    pub async fn run<T>(&self, mut request: Pin<&mut impl Future<Output = T>>) -> T {
        let turn = self.0.acquire().await;
        for wait in QUICK_WAITS {
            if let Ok(outcome) = tokio::time::timeout(wait, &mut request).await {
                return outcome;
            }
        }
        drop(turn);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[test]
    fn few_start_at_once_and_the_rest_follow_though_none_ends() {
        let (starts, started, all_have_started) = (ColdStarts::new(), Cell::new(0), Semaphore::new(0));
        let request = || async {
            started.set(started.get() + 1);
            all_have_started.add_permits(usize::from(started.get() == 3 * MOST));
            all_have_started.acquire().await.is_ok()
        };
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let mut all = pin!(join_all((0..3 * MOST).map(|_| async { starts.run(pin!(request())).await })));
            assert!(tokio::task::unconstrained(&mut all).now_or_never().is_none());
            assert_eq!(started.get(), MOST);
            assert_eq!(all.await, [true; 3 * MOST]);
        });
    }

    #[test]
    fn no_more_start_for_answers_that_came_during_a_pause_of_the_thread() {
        let (starts, started, ended) = (ColdStarts::new(), Cell::new(0), Cell::new(0));
        let request = || async {
            started.set(started.get() + 1);
            let under_way = started.get() - ended.get();
            // As a connection's task does, this has to run before the request can end.
            let answer = tokio::spawn(tokio::time::sleep(QUICK_WAITS[0]));
            if started.get() == MOST {
                std::thread::sleep(2 * QUICK_WAITS.iter().sum::<Duration>());
            }
            answer.await.unwrap();
            ended.set(ended.get() + 1);
            under_way
        };
        let all = join_all((0..=MOST).map(|_| async { starts.run(pin!(request())).await }));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        assert_eq!(runtime.block_on(tokio::task::unconstrained(all)).into_iter().max(), Some(MOST));
    }
}
