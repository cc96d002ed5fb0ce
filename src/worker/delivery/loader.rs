//! Reads tenants' endpoints, so much in each round, and only those that have changed.
//!
//! A tenant with many or large endpoints takes several rounds. It is loaded in the round whose list of its endpoints
//! has none that is unread, so it is always as one snapshot saw it, and further changes cannot keep it from loading.

use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;

use super::tenants::{Endpoint, LoadedTenant, Tenants};
use crate::clock;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::delivery::endpoints::{self, ListedEndpoint};

/// In the bytes of `ListedEndpoint::weight`.
const TURN: usize = 128 << 10;
const ROUND: usize = 256 << 10;
/// A tenant that needs no more than this waits for no round to have room.
const LIGHT: usize = 8 << 10;

#[derive(Default)]
struct Loading {
    read: HashMap<Arc<str>, Rc<Endpoint>>,
    /// Ids and weights.
    unread: Vec<(Arc<str>, usize)>,
}

impl Loading {
    fn take_turn(&mut self, round_left: &mut usize) -> Vec<Arc<str>> {
        let is_light = self.unread.iter().map(|(_, weight)| weight).sum::<usize>() <= LIGHT;
        let (allowed, mut taken, mut ids) = (if is_light { LIGHT } else { TURN.min(*round_left) }, 0, Vec::new());
        while let Some((id, weight)) = self.unread.pop_if(|_| taken < allowed) {
            taken += weight;
            ids.push(id);
        }
        *round_left = round_left.saturating_sub(if is_light { 0 } else { taken });
        ids
    }
}

#[derive(Default)]
pub struct Loader {
    loading: HashMap<Arc<str>, Loading>,
    /// An endpoint has settings in it, so one of an earlier generation is read again.
    generation: u64,
    /// One endpoint cannot be read in parts, so the other work gets back the time that a heavy round took.
    heavy_not_before: Time,
}

impl Loader {
    pub fn start_over(&mut self) {
        self.loading.clear();
        self.generation += 1;
    }

    /// Returns the tenants that are whole now. Call it again for the others.
    pub fn load(&mut self, names: &[Arc<str>], tenants: &Tenants, settings: &Settings, now: Time) -> Vec<LoadedTenant> {
        // Most that are new to the worker are light, and one query reads all there is of those.
        let is_new = |name: &Arc<str>| tenants.get(name).is_none() && !self.loading.contains_key(name);
        let (new, mut others): (Vec<_>, Vec<_>) = names.iter().cloned().partition(is_new);
        let mut loaded = Vec::with_capacity(names.len());
        let read = |name: &Arc<str>, ListedEndpoint { revision, circuit, .. }, row| {
            (Rc::new(Endpoint::read(name, row, (self.generation, revision), settings, now)), circuit.as_of(now))
        };
        for (list, name) in endpoints::list_light(&new, LIGHT, read).into_iter().zip(new) {
            match list {
                Some(whole) => loaded.push((name, whole)),
                None => others.push(name),
            }
        }
        if !others.is_empty() {
            loaded.extend(self.load_in_turns(&others, tenants, settings, now));
        }
        loaded
    }

    fn load_in_turns(
        &mut self,
        names: &[Arc<str>],
        tenants: &Tenants,
        settings: &Settings,
        now: Time,
    ) -> Vec<LoadedTenant> {
        let is_due = |name: &&Arc<str>| self.loading.get(*name).is_none_or(|loading| loading.unread.is_empty());
        let to_list: Vec<_> = names.iter().filter(is_due).cloned().collect();
        let lists = endpoints::list(&to_list);
        to_list.iter().zip(&lists).for_each(|(name, list)| self.plan(name, list, tenants));

        let (began_at, allowed) = (clock::now(), if now < self.heavy_not_before { 0 } else { ROUND });
        let (mut wanted, mut round_left) = (Vec::new(), allowed);
        for name in names {
            let ids = self.loading.entry(name.clone()).or_default().take_turn(&mut round_left);
            wanted.extend(ids.into_iter().map(|id| (name.clone(), id)));
        }
        for ((name, id), found) in wanted.iter().zip(endpoints::rows(&wanted)) {
            let Some((revision, row)) = found else { continue };
            let endpoint = Endpoint::read(name, row, (self.generation, revision), settings, now);
            self.loading.entry(name.clone()).or_default().read.insert(id.clone(), endpoint.into());
        }
        if round_left < allowed {
            self.heavy_not_before = clock::now() + clock::now().since(began_at);
        }

        let finish = |(name, list): (Arc<str>, Vec<ListedEndpoint>)| {
            self.loading[&name].unread.is_empty().then_some(())?;
            let read = self.loading.remove(&name)?.read;
            let whole = list.iter().map(|listed| (read[&listed.id].clone(), listed.circuit.as_of(now))).collect();
            Some((name, whole))
        };
        to_list.into_iter().zip(lists).filter_map(finish).collect()
    }

    fn plan(&mut self, name: &Arc<str>, list: &[ListedEndpoint], tenants: &Tenants) {
        let Loading { read, unread } = self.loading.entry(name.clone()).or_default();
        if let Some(tenant) = tenants.get(name).filter(|_| read.is_empty()) {
            read.extend(tenant.routes().iter().map(|(_, endpoint)| (endpoint.key.id.clone(), endpoint.clone())));
        }
        let is_unread = |listed: &&ListedEndpoint| {
            read.get(&listed.id).is_none_or(|endpoint| endpoint.revision != (self.generation, listed.revision))
        };
        *unread = list.iter().filter(is_unread).map(|listed| (listed.id.clone(), listed.weight)).collect();
    }
}
