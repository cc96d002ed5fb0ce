//! The ports that Hookline can open. Each has a process of its own, so that neither waits for the other.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Listener,
    Metrics,
}

impl Port {
    pub const ALL: [Self; 2] = [Self::Listener, Self::Metrics];
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Listener => "listener",
            Self::Metrics => "metrics port",
        })
    }
}
