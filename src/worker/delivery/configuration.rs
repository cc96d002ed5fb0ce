//! What the database and the server's settings tell a worker to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::networks;
use super::request::Scheduler;
use crate::config;
use crate::pg::{descriptors, gucs, report};
use crate::policy::error::Error;
use crate::policy::event::holds::Holds;
use crate::policy::event::versions::Versions;
use crate::policy::settings::Settings;
use crate::store::catalog;
use crate::store::control::Control;
use crate::store::sandbox::SandboxState;
use crate::transport::http::network::Network;

const WANTED_DESCRIPTORS: usize = 16_384;
/// For Postgres's own files.
const RESERVED_DESCRIPTORS: usize = 256;
/// Kept open for reuse, beyond one for each request in flight.
pub const SPARE_SOCKETS: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// What to do with the database is not known yet.
    Starting,
    Delivering,
    Unused,
    Paused,
    Copy,
    OutdatedSchema,
    Dropped,
}

impl Mode {
    pub fn is_delivering(self) -> bool {
        self == Self::Delivering
    }
}

pub struct Configuration {
    mode: Mode,
    is_inbox_paused: bool,
    has_sandbox: bool,
    sandbox: SandboxState,
    configured: BTreeMap<String, String>,
    settings: Settings,
    versions: Versions,
    versions_revision: i64,
    descriptors: usize,
    engines: usize,
    network: Option<Arc<Network>>,
    invalid_guc: Option<String>,
}

impl Configuration {
    pub fn new(scheduler: &mut Scheduler) -> std::io::Result<Self> {
        let mut configuration = Self {
            mode: Mode::Starting,
            is_inbox_paused: false,
            has_sandbox: false,
            sandbox: SandboxState::Off,
            configured: BTreeMap::new(),
            settings: Settings::default(),
            versions: Versions::default(),
            versions_revision: 0,
            descriptors: descriptors::make_room(WANTED_DESCRIPTORS)?,
            engines: 1,
            network: None,
            invalid_guc: None,
        };
        configuration.configure_network(scheduler);
        Ok(configuration)
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether the inbox's handlers may run.
    pub fn is_handling(&self) -> bool {
        matches!(self.mode, Mode::Delivering | Mode::Paused) && !self.is_inbox_paused
    }

    pub fn has_sandbox(&self) -> bool {
        self.has_sandbox
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// None while a GUC is invalid.
    pub fn network(&self) -> Option<&Arc<Network>> {
        self.network.as_ref()
    }

    pub fn invalid_guc(&self) -> Option<&str> {
        self.invalid_guc.as_deref()
    }

    /// A power of two seldom changes, so that the connections seldom go.
    pub fn share_descriptors(&mut self, engines: usize, scheduler: &mut Scheduler) {
        if std::mem::replace(&mut self.engines, engines.next_power_of_two()) != self.engines {
            self.configure_network(scheduler);
        }
    }

    pub fn configure_network(&mut self, scheduler: &mut Scheduler) {
        let sockets = self.descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(self.descriptors / 4);
        let concurrency = (gucs::CONCURRENCY.get() as usize).min(sockets / self.engines * 2 / 3).max(1);
        scheduler.set_concurrency(concurrency);
        let kept_sockets = (sockets * 7 / 8).min(concurrency * self.engines + SPARE_SOCKETS);
        // The mode was chosen for the old network. A copy must not go on with the real one, nor production with a sandbox.
        let had_sandbox = std::mem::replace(&mut self.has_sandbox, gucs::is_sandbox_set());
        if had_sandbox != self.has_sandbox && self.mode == Mode::Delivering {
            self.mode = Mode::Starting;
        }
        let config = config::network();
        self.invalid_guc = config.as_ref().err().cloned();
        self.invalid_guc
            .iter()
            .for_each(|problem| report::warn(&format!("Hookline sends nothing: {problem}"), "Correct it and reload."));
        self.network = config.ok().map(|config| networks::shared(config, self.settings.connect_timeout, kept_sockets));
    }

    /// Returns whether that changed anything.
    pub fn follow(&mut self, control: Control, holds: Holds, scheduler: &mut Scheduler) -> bool {
        let mode = match control.home {
            home if home.sandbox() == SandboxState::Loading => Mode::Starting,
            home if home.is_paused_copy() => Mode::Copy,
            _ if control.is_paused => Mode::Paused,
            home if home.is_unused() => Mode::Unused,
            _ => Mode::Delivering,
        };
        let is_same = std::mem::replace(&mut self.sandbox, control.home.sandbox()) == self.sandbox && mode == self.mode;
        // A restore may have loaded the downgrades after the versions, and left the revision as it was.
        if self.versions_revision != control.versions_revision || !is_same {
            (self.versions, self.versions_revision) = (catalog::versions(), control.versions_revision);
        }
        self.is_inbox_paused = control.is_inbox_paused;
        if is_same && control.configured == self.configured && holds == self.settings.holds {
            return false;
        }
        let settings = Settings { holds, ..control.settings() };
        let old = std::mem::replace(&mut self.settings, settings);
        if old.connect_timeout != self.settings.connect_timeout {
            self.configure_network(scheduler);
        }
        (self.configured, self.mode) = (control.configured, mode);
        true
    }

    pub fn idle_until_updated(&mut self, error: &Error) {
        if std::mem::replace(&mut self.mode, Mode::OutdatedSchema) != Mode::OutdatedSchema {
            report::warn(&format!("Hookline delivers nothing here, as {}", error.message), &error.hint);
        }
    }

    pub fn note_dropped(&mut self) {
        self.mode = Mode::Dropped;
    }
}
