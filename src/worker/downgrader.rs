//! Hands downgrades to an executor process, and never waits for it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use bytes::Bytes;

use super::executor::{self, Answer, Task};
use crate::pg::background::Child;
use crate::pg::pipe::{Closed, Pipe};
use crate::policy::payload::Payload;
use crate::policy::settings::Settings;
use crate::policy::time::{Time, describe};
use crate::policy::versions::UserFunction;

/// Enough to keep the executor busy while the worker is in a transaction.
const MAX_SENT: usize = 128;
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// The executor ends itself at the time limit. This is for one that cannot even do that.
const PATIENCE: Duration = Duration::from_secs(3);

struct Pending<L, K> {
    line: L,
    key: K,
    message: Vec<u8>,
    functions: String,
    time_limit: Duration,
}

struct Executor {
    pipe: Pipe,
    process: Child,
    /// When it last answered, or was given work after having none.
    progress_at: Time,
}

/// `L` names lines that take turns, so that one function that loops does not hold up all the others.
pub struct Downgrader<L, K> {
    lines: HashMap<L, VecDeque<Pending<L, K>>>,
    turns: VecDeque<L>,
    /// Answers come in this order. With `is_sending`, the last has been sent only in part.
    sent: VecDeque<Pending<L, K>>,
    is_sending: bool,
    executor: Option<Executor>,
}

impl<L, K> Default for Downgrader<L, K> {
    fn default() -> Self {
        Self { lines: HashMap::new(), turns: VecDeque::new(), sent: VecDeque::new(), is_sending: false, executor: None }
    }
}

impl<L, K> Drop for Downgrader<L, K> {
    fn drop(&mut self) {
        // An idle one leaves quietly when its pipe closes.
        self.executor.iter().filter(|_| !self.sent.is_empty()).for_each(|executor| executor.process.ask_to_stop());
    }
}

impl<L: Copy + Eq + Hash, K> Downgrader<L, K> {
    pub fn submit(&mut self, line: L, key: K, functions: Vec<UserFunction>, payload: &Payload, settings: &Settings) {
        let names = functions.iter().map(|function| function.name.as_str()).collect::<Vec<_>>().join(", ");
        let task = Task {
            functions,
            event_type: payload.event_type.to_string(),
            is_enveloped: payload.is_enveloped,
            body: String::from_utf8_lossy(&payload.body).into(),
            time_limit: settings.function_timeout,
            // jsonb's spacing alone makes a body longer.
            max_bytes: settings.max_payload_bytes.max(payload.body.len() * 2),
        };
        let message = serde_json::to_vec(&task).expect("a task is JSON");
        self.line(line).push_back(Pending { line, key, message, functions: names, time_limit: task.time_limit });
    }

    fn line(&mut self, line: L) -> &mut VecDeque<Pending<L, K>> {
        self.lines.entry(line).or_insert_with(|| {
            self.turns.push_back(line);
            VecDeque::new()
        })
    }

    fn next_in_turn(&mut self) -> Option<Pending<L, K>> {
        let line = self.turns.pop_front()?;
        let mut waiting = self.lines.remove(&line)?;
        let next = waiting.pop_front();
        if !waiting.is_empty() {
            *self.line(line) = waiting;
        }
        next
    }

    /// Call this whenever the latch has been set, and a few times a second.
    pub fn poll(&mut self, now: Time) -> Vec<(K, Result<Bytes, String>)> {
        let mut answers = Vec::new();
        if let Some(mut executor) = self.executor.take() {
            // Asked first, as what it sent before it ended is still to be read.
            let has_ended = executor.process.has_ended();
            let is_closed = self.exchange(&mut executor, &mut answers, now).is_err() || has_ended;
            let silence = now.since(executor.progress_at);
            match self.sent.front().map(|oldest| oldest.time_limit) {
                Some(limit) if is_closed || silence > limit + PATIENCE => {
                    if !is_closed {
                        executor.process.ask_to_stop();
                    }
                    answers.extend(self.blame_oldest(silence));
                }
                None if is_closed || silence > IDLE_LIFE => {}
                _ => self.executor = Some(executor),
            }
        }
        if self.executor.is_none() && !self.turns.is_empty() {
            let pipe = Pipe::create();
            self.executor = executor::start(&pipe).map(|process| Executor { pipe, process, progress_at: now });
            while let Some(Pending { key, .. }) = self.executor.is_none().then(|| self.next_in_turn()).flatten() {
                answers.push((
                    key,
                    Err("no background worker slot is free to run the downgrade; raise max_worker_processes".into()),
                ));
            }
        }
        answers
    }

    fn exchange(
        &mut self,
        executor: &mut Executor,
        answers: &mut Vec<(K, Result<Bytes, String>)>,
        now: Time,
    ) -> Result<(), Closed> {
        while let Some(reply) = executor.pipe.try_receive()? {
            let answer: Answer = serde_json::from_slice(&reply).expect("the other end sends answers");
            answers.extend(self.sent.pop_front().map(|pending| (pending.key, answer.map(Bytes::from))));
            executor.progress_at = now;
        }
        loop {
            if !self.is_sending {
                let Some(next) = (self.sent.len() < MAX_SENT).then(|| self.next_in_turn()).flatten() else {
                    return Ok(());
                };
                if self.sent.is_empty() {
                    executor.progress_at = now;
                }
                self.sent.push_back(next);
            }
            self.is_sending = !executor.pipe.try_send(&self.sent.back().expect("one is being sent").message)?;
            if self.is_sending {
                return Ok(());
            }
        }
    }

    /// The executor is gone. The tasks behind the one that it was running go back to their lines.
    fn blame_oldest(&mut self, silence: Duration) -> Option<(K, Result<Bytes, String>)> {
        let Pending { line, key, functions, time_limit, .. } = self.sent.pop_front()?;
        while let Some(untouched) = self.sent.pop_back() {
            self.line(untouched.line).push_front(untouched);
        }
        self.is_sending = false;
        if let Some(place) = self.turns.iter().position(|other| *other == line) {
            self.turns.remove(place);
            self.turns.push_back(line);
        }
        let problem = match silence >= time_limit.mul_f64(0.9) {
            true => format!("it timed out after {} (function_timeout)", describe(time_limit)),
            false => "its process ended; see the server log".into(),
        };
        Some((key, Err(format!("the downgrade {functions} failed: {problem}"))))
    }
}
