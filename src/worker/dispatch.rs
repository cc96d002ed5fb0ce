//! Hands deliveries to the I/O thread, and judges what comes back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use slotmap::new_key_type;

use super::engine::Engine;
use super::ledger::{Ending, FanOutId, Finished, Stage, Verdict};
use super::tenants::Endpoint;
use crate::policy::circuit::Circuit;
use crate::policy::scheduler::{self, LaneId, Position, Reply, Ticket};
use crate::policy::settings::Settings;
use crate::policy::time::{Time, describe};
use crate::store::reads::Delivery;
use crate::store::results::{Attempt, OperationalEvent};
use crate::transport::attempt::{Outcome, Request};
use crate::transport::failure::Kind;
use crate::transport::target::Target;

const EXHAUSTED_WAIT: Duration = Duration::from_millis(250);
const GONE: u16 = 410;

new_key_type! {
    pub struct FlightId;
}

pub type Scheduler = scheduler::Scheduler<Job>;

pub struct Job {
    pub lane: LaneId,
    pub delivery: Arc<Delivery>,
    /// None if the message is erased or gone, and once the I/O thread has it.
    pub body: Option<Bytes>,
    /// Its place in a fan-out. Once that has been written, the delivery has a row in the queue.
    pub part: Option<(FanOutId, usize)>,
}

impl scheduler::Job for Job {
    fn position(&self) -> Position {
        self.delivery.position
    }

    fn body_bytes(&self) -> usize {
        self.delivery.body_bytes
    }

    fn ordering_key(&self) -> Option<&Arc<str>> {
        self.delivery.ordering_key.as_ref()
    }
}

pub struct Flight {
    pub job: Job,
    ticket: Ticket,
    target: Arc<Target>,
    epoch: i64,
}

fn verdict(outcome: &Outcome, number: i32, endpoint: Option<&Endpoint>, settings: &Settings) -> Verdict {
    let Some(endpoint) = endpoint else { return Verdict::Cancelled };
    if outcome.failure.is_none() {
        return Verdict::Succeeded;
    }
    let policy = endpoint.retry_policy.as_ref().unwrap_or(&settings.retry_policy);
    let asked_for = outcome.retry_after.unwrap_or_default().min(settings.max_retry_after);
    let delay = policy.delay(number as u32, outcome.status, rand::random());
    delay.map_or(Verdict::Dead, |delay| Verdict::RetryAt(outcome.ended_at + delay.max(asked_for)))
}

/// A fault in our own configuration is not the endpoint's, so it disables nothing.
fn reason_to_disable(outcome: &Outcome, circuit: Circuit, settings: &Settings) -> Option<String> {
    outcome.failure.as_ref().filter(|failure| failure.kind != Kind::Config)?;
    if settings.disable_on_gone && outcome.status == Some(GONE) {
        return Some("the endpoint answered 410 Gone".into());
    }
    let limit = settings.auto_disable_after;
    let has_run_out = !limit.is_zero() && outcome.ended_at.since(circuit.failing_since?) >= limit;
    has_run_out.then(|| format!("nothing but failures for {}", describe(limit)))
}

impl Engine {
    pub fn start_requests(&mut self, now: Time) {
        let Some(network) = self.network.as_ref().filter(|_| self.may_start()) else { return };
        let (mut requests, mut void) = (Vec::new(), Vec::new());
        self.scheduler.start(now, |mut job, ticket| {
            let (Some(endpoint), Some(body)) = (self.tenants.endpoints.get(job.lane), job.body.take()) else {
                return void.push((job, ticket));
            };
            let request = Request {
                network: network.clone(),
                target: endpoint.target.clone(),
                message_id: job.delivery.message_id.clone(),
                event_type: job.delivery.event_type.clone(),
                body,
                timeout: endpoint.timeout.unwrap_or(self.settings.timeout),
                max_response_bytes: self.settings.max_response_bytes,
            };
            let flight = Flight { job, ticket, target: endpoint.target.clone(), epoch: endpoint.key.epoch };
            requests.push((self.flights.insert(flight), request));
        });
        self.io.submit(requests);
        for (job, ticket) in void {
            self.scheduler.finish(ticket, Reply::Void, self.settings.circuit, now);
            self.end(job, Ending { attempt: None, verdict: Verdict::Cancelled });
        }
    }

    pub fn collect_outcomes(&mut self, now: Time) {
        for (id, outcome) in self.io.take_outcomes() {
            let flight = self.flights.remove(id).expect("each request has one outcome");
            self.land(flight, outcome, now);
        }
    }

    /// Deliveries that found no slot in time wait in the queue instead of in memory.
    pub fn expire_waiting(&mut self, now: Time) {
        for job in self.scheduler.expire(now) {
            match job.part.filter(|(id, _)| self.ledger.fan_outs.contains_key(*id)) {
                Some(part) => self.ledger.advance(part, Stage::ForTheQueue),
                None => self.scheduler.queued(job.lane, job.delivery.position),
            }
        }
    }

    fn land(&mut self, Flight { job, ticket, target, epoch }: Flight, outcome: Outcome, now: Time) {
        let (endpoint, kind) =
            (self.tenants.endpoints.get(job.lane), outcome.failure.as_ref().map(|failure| failure.kind));
        let reply = match kind {
            _ if endpoint.is_none_or(|endpoint| endpoint.key.epoch != epoch) => Reply::Void,
            None => Reply::Success,
            Some(Kind::Exhausted) => Reply::Void,
            Some(Kind::Timeout) => Reply::Timeout,
            Some(_) => Reply::Failure,
        };
        let (before, after) = self.scheduler.finish(ticket, reply, self.settings.circuit, now);
        if kind == Some(Kind::Exhausted) {
            return self.end(job, Ending { attempt: None, verdict: Verdict::RetryAt(now + EXHAUSTED_WAIT) });
        }
        let verdict = verdict(&outcome, job.delivery.attempts + 1, endpoint, &self.settings);
        if reply != Reply::Void {
            self.note_health(job.lane, &outcome, before, after);
        }
        self.counts.attempted += 1;
        *if kind.is_none() { &mut self.counts.succeeded } else { &mut self.counts.failed } += 1;
        self.end(job, Ending { attempt: Some(Attempt { target, outcome }), verdict });
    }

    fn note_health(&mut self, lane: LaneId, outcome: &Outcome, before: Circuit, after: Circuit) {
        if before == after {
            return;
        }
        let (endpoint, ready) = (&self.tenants.endpoints[lane].key, &mut self.ledger.ready);
        ready.circuits.insert(lane, (endpoint.clone(), after));
        let event = |kind, data| OperationalEvent {
            tenant: endpoint.tenant.clone(),
            endpoint_id: endpoint.id.clone(),
            kind,
            data,
        };
        ready.events.extend(match (before.open_until, after.open_until) {
            (None, Some(until)) => Some(event(
                "endpoint.circuit_opened",
                json!({"open_until": until, "consecutive_failures": after.consecutive_failures}),
            )),
            (Some(_), None) => Some(event("endpoint.circuit_closed", json!({}))),
            _ => None,
        });
        if let Some(reason) = reason_to_disable(outcome, after, &self.settings) {
            ready.disables.push((endpoint.clone(), reason));
            self.ledger.is_urgent = true;
            self.scheduler.close(lane);
        }
    }

    fn end(&mut self, job: Job, ending: Ending) {
        match job.part.filter(|(id, _)| self.ledger.fan_outs.contains_key(*id)) {
            Some(part) => self.ledger.advance(part, Stage::Ended(Box::new(ending))),
            None => {
                self.ledger.is_urgent |= job.delivery.ordering_key.is_some();
                self.ledger.ready.finished.push(Finished { lane: job.lane, delivery: job.delivery, ending });
            }
        }
    }
}
