//! Takes requests from the scheduler, through their downgrades, to the I/O thread, and collects their outcomes.

use std::collections::HashMap;
use std::collections::HashSet;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use slotmap::SlotMap;

use super::configuration::Configuration;
use super::function_calls::FunctionCalls;
use super::outcomes::Judge;
use super::request::{LoadedDelivery, PlannedRequest, RequestId, StartedRequest};
use super::sending::Sending;
use super::tracing::Tracer;
use super::unwritten::{DeliveryResult, LOCK_RETRY, Verdict};
use crate::pg::shmem::registry::Counts;
use crate::pg::{gucs, process};
use crate::policy::delivery::batch::batch_id;
use crate::policy::delivery::scheduler::{LaneId, Ticket};
use crate::policy::event::payload::RequestBody;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::delivery::reads::{Delivery, Message};
use crate::store::delivery::results::Attempt;
use crate::transport::attempt::{Outcome, OutgoingRequest};
use crate::transport::failure::Kind;
use crate::transport::io_thread::IoThread;
use crate::worker::executor::downgrade::client::DowngradeClient;

/// A request that has waited this long for its downgrades goes only if nothing of its tenant has changed, as by an erasure.
const STALE_AFTER: Duration = Duration::from_secs(1);
const IO_PATIENCE: Duration = Duration::from_secs(5);

pub struct Dispatcher {
    started: SlotMap<RequestId, StartedRequest>,
    io: IoThread<RequestId>,
    downgrades: DowngradeClient<LaneId, (RequestId, usize)>,
    calls: FunctionCalls,
    judge: Judge,
}

impl Dispatcher {
    pub fn new(worker: String, io: IoThread<RequestId>) -> Self {
        Self {
            started: SlotMap::default(),
            io,
            downgrades: DowngradeClient::default(),
            calls: FunctionCalls::new(worker),
            judge: Judge::default(),
        }
    }

    pub fn io_thread(&self) -> &IoThread<RequestId> {
        &self.io
    }

    /// Readable when there are outcomes.
    pub fn socket(&self) -> RawFd {
        self.io.socket()
    }

    pub fn counts(&self) -> Counts {
        self.judge.counts()
    }

    pub fn tracer(&mut self) -> &mut Tracer {
        self.judge.tracer()
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Delivery> {
        self.started.values().flat_map(|started| &started.planned.deliveries).map(|loaded| &*loaded.delivery)
    }

    pub fn stall(&self) -> Option<&'static str> {
        let is_blocked = !self.started.is_empty() && self.io.unresponsive_for() >= IO_PATIENCE;
        is_blocked.then_some("its I/O thread is blocked, perhaps on a file of keys or secrets")
    }

    /// Like `start_requests`, this may be called in a transaction.
    pub fn collect_outcomes(&mut self, sending: &mut Sending, settings: &Settings, now: Time) {
        for (id, mut outcome) in self.io.take_outcomes() {
            if let Some(call) = outcome.call.take() {
                let started = &self.started[id];
                let own_limit = sending.tenants.endpoint(started.planned.lane).and_then(|endpoint| endpoint.timeout);
                self.calls.submit(id, started, *call, own_limit.unwrap_or(settings.function_timeout));
                continue;
            }
            let started = self.started.remove(id).expect("each request has one outcome");
            self.judge.conclude(sending, settings, started, outcome, now);
        }
    }

    /// Returns whether a function was called.
    pub fn collect_calls(&mut self, sending: &mut Sending, settings: &Settings, now: Time) -> bool {
        let mut has_called = false;
        for (id, outcome) in self.calls.poll(now) {
            let started = self.started.remove(id).expect("each call has one answer");
            has_called |= outcome.is_some();
            match outcome {
                Some(outcome) => self.judge.conclude(sending, settings, started, outcome, now),
                None => {
                    sending.give_up(started.planned, started.ticket, Verdict::RetryAt(now + LOCK_RETRY), settings, now)
                }
            }
        }
        has_called
    }

    pub fn start_requests(&mut self, sending: &mut Sending, configuration: &Configuration, now: Time) {
        // What was sent after a reload must not go under the rules from before it.
        if process::is_asked_to_reload() {
            return;
        }
        let mut planned = Vec::new();
        sending.scheduler.start(now, |request, ticket| planned.push((request, ticket)));
        let start = |(request, ticket)| self.start(sending, configuration, request, ticket, now);
        let ready = planned.into_iter().filter_map(start).collect();
        self.submit(sending, configuration, ready, now);
    }

    /// Sends on the requests whose downgrades are done.
    pub fn collect_downgrades(&mut self, sending: &mut Sending, configuration: &Configuration, now: Time) {
        let mut ready = Vec::new();
        for ((id, place), result) in self.downgrades.poll(now) {
            let started = &mut self.started[id];
            match (result, &mut started.planned.deliveries[place].message) {
                (Ok(body), message) => message.iter_mut().for_each(|message| message.payload.body = body.clone()),
                (Err(fault), _) => started.faults.push((place, fault)),
            }
            started.awaited_downgrades -= 1;
            ready.extend((started.awaited_downgrades == 0).then_some(id));
        }
        self.submit(sending, configuration, ready, now);
    }

    fn submit(&mut self, sending: &mut Sending, configuration: &Configuration, ready: Vec<RequestId>, now: Time) {
        let mut requests = Vec::with_capacity(ready.len());
        requests.extend(ready.into_iter().filter_map(|id| Some((id, self.prepare(sending, configuration, id, now)?))));
        self.io.submit(requests);
    }

    /// Returns the request unless it has to wait for downgrades.
    fn start(
        &mut self,
        sending: &mut Sending,
        configuration: &Configuration,
        request: PlannedRequest,
        ticket: Ticket,
        now: Time,
    ) -> Option<RequestId> {
        let Some(endpoint) = sending.tenants.endpoint(request.lane) else {
            sending.give_up(request, ticket, Verdict::Cancelled, configuration.settings(), now);
            return None;
        };
        let id = self.started.insert(StartedRequest {
            traceparents: self.judge.tracer().parents(&request.deliveries),
            planned: request,
            ticket,
            target: endpoint.target.clone(),
            tenant_revision: sending.tenants.revision(&endpoint.key.tenant),
            epoch: endpoint.key.epoch,
            batch_id: None,
            started_at: now,
            version: endpoint.version.clone(),
            older_versions: HashMap::new(),
            awaited_downgrades: 0,
            faults: Vec::new(),
        });
        let (started, Some(pinned)) = (&mut self.started[id], &endpoint.version) else { return Some(id) };
        let messages = started
            .planned
            .deliveries
            .iter()
            .enumerate()
            .filter_map(|(place, loaded)| Some((place, loaded.message.as_ref()?)));
        for (place, Message { payload, version, .. }) in messages {
            match configuration.versions().chain(*version, pinned, &payload.event_type) {
                Err(fault) => started.faults.push((place, Kind::Config.because(fault))),
                Ok(chain) if chain.functions.is_empty() && endpoint.batch.is_none() => {
                    started.version = Some(chain.version)
                }
                Ok(chain) if chain.version != *pinned => {
                    started.older_versions.insert(payload.message_id.clone(), chain.version);
                }
                Ok(chain) if chain.functions.is_empty() => {}
                Ok(chain) => {
                    self.downgrades.submit(
                        started.planned.lane,
                        (id, place),
                        chain.functions,
                        payload,
                        configuration.settings(),
                    );
                    started.awaited_downgrades += 1;
                }
            }
        }
        (started.awaited_downgrades == 0).then_some(id)
    }

    /// What the I/O thread is to send, unless there is nothing left or it may no longer go.
    fn prepare(
        &mut self,
        sending: &mut Sending,
        configuration: &Configuration,
        id: RequestId,
        now: Time,
    ) -> Option<OutgoingRequest> {
        let settings = configuration.settings();
        self.drop_unsendable(sending, settings, id, now);
        let started = &mut self.started[id];
        let is_current = |tenant: &str| {
            now < started.started_at + STALE_AFTER
                || sending.tenants.revision(tenant).is_some_and(|revision| Some(revision) == started.tenant_revision)
        };
        let endpoint = sending.tenants.endpoint(started.planned.lane);
        let is_held = |LoadedDelivery { delivery, .. }: &LoadedDelivery| {
            settings.holds.find(&delivery.tenant, &delivery.event_type, delivery.is_test()).is_some()
        };
        let deliveries = &started.planned.deliveries;
        let may_go = !deliveries.is_empty() && configuration.mode().is_delivering() && !deliveries.iter().any(is_held);
        let (Some(endpoint), Some(network)) =
            (endpoint.filter(|endpoint| may_go && is_current(&endpoint.key.tenant)), configuration.network())
        else {
            let verdict = if endpoint.is_some() { Verdict::RetryAt(now) } else { Verdict::Cancelled };
            let StartedRequest { planned, ticket, .. } = self.started.remove(id)?;
            sending.give_up(planned, ticket, verdict, settings, now);
            return None;
        };
        let deliveries = &mut started.planned.deliveries;
        let created_at = deliveries[0].delivery.created_at;
        started.batch_id =
            endpoint.batch.map(|_| batch_id(created_at, deliveries.iter().map(|loaded| loaded.delivery.ulid)).into());
        let content = RequestBody {
            payloads: deliveries.iter_mut().filter_map(|loaded| Some(loaded.message.take()?.payload)).collect(),
            batch: started.batch_id.clone().map(|id| (id, created_at)),
            shape: endpoint.shape.clone(),
            version: started.version.take(),
            older_versions: std::mem::take(&mut started.older_versions),
        };
        // The setting comes along in a dump, and the GUC does not.
        let chaos = settings.chaos.as_ref().filter(|_| gucs::ALLOW_CHAOS.get());
        let first = &started.planned.deliveries[0].delivery;
        Some(OutgoingRequest {
            network: network.clone(),
            target: started.target.clone(),
            content,
            ordering_key: first.ordering_key.clone(),
            replay_id: first.replay_of.as_ref().map(|_| first.id()),
            urgency: started.ticket.urgency,
            timeout: endpoint.timeout.unwrap_or(settings.timeout),
            max_response_bytes: settings.max_response_bytes,
            fault: chaos.map(|chaos| chaos.roll(&mut rand::rng())),
            prepared_at: Instant::now(),
        })
    }

    /// Ends the deliveries that are erased or whose downgrade failed, and holds back their successors.
    fn drop_unsendable(&mut self, sending: &mut Sending, settings: &Settings, id: RequestId, now: Time) {
        let started = &mut self.started[id];
        if started.faults.is_empty() && started.planned.deliveries.iter().all(|loaded| loaded.message.is_some()) {
            return;
        }
        let (lane, fresh, target, started_at) =
            (started.planned.lane, started.planned.fresh, started.target.clone(), started.started_at);
        let (mut faults, mut held_keys) = (std::mem::take(&mut started.faults), HashSet::new());
        for (place, loaded) in std::mem::take(&mut started.planned.deliveries).into_iter().enumerate() {
            let (key, fault) =
                (loaded.delivery.ordering_key.clone(), faults.extract_if(.., |(faulty, _)| *faulty == place).next());
            let result = match fault {
                _ if key.as_ref().is_some_and(|key| held_keys.contains(key)) => {
                    DeliveryResult::unattempted(Verdict::RetryAt(now))
                }
                _ if loaded.message.is_none() => DeliveryResult::unattempted(Verdict::Cancelled),
                Some((_, fault)) => {
                    held_keys.extend(key);
                    let outcome = Outcome { started_at, ended_at: now, failure: Some(fault), ..Outcome::default() };
                    let attempt = Attempt { target: target.clone(), batch_id: None, outcome };
                    self.judge.fail_alone(sending.tenants.endpoint(lane), settings, &loaded, attempt)
                }
                None => {
                    started.planned.deliveries.push(loaded);
                    continue;
                }
            };
            sending.findings.results.push((lane, loaded.delivery, fresh, result));
        }
    }
}
