//! Gives a worker's engines the same network, so that its shards share connections, tokens and look-ups.
//!
//! A broker's client belongs to one network, so engines with one each would take turns at connecting anew.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::transport::http::network::{Network, NetworkConfig};

thread_local! {
    /// Since the last reload, so all have the same `NetworkConfig`. Engines follow the other two one after another.
    static IN_USE: RefCell<HashMap<(Duration, usize), Weak<Network>>> = RefCell::default();
}

pub fn shared(config: NetworkConfig, connect_timeout: Duration, max_sockets: usize) -> Arc<Network> {
    IN_USE.with_borrow_mut(|in_use| {
        in_use.retain(|_, network| network.strong_count() > 0);
        let kept = in_use.entry((connect_timeout, max_sockets)).or_default();
        let network = kept.upgrade().unwrap_or_else(|| Arc::new(Network::new(config, connect_timeout, max_sockets)));
        *kept = Arc::downgrade(&network);
        network
    })
}

/// Open connections were checked under the rules from before a reload, so they go with them.
pub fn forget() {
    IN_USE.take();
}
