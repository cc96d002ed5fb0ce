//! The rules of the product, with no Postgres, no I/O and no clock.

pub mod catalog;
pub mod columns;
pub mod confinement;
pub mod delivery;
pub mod endpoint;
pub mod error;
pub mod event;
pub mod http;
pub mod json;
pub mod mac;
pub mod mask;
pub mod meters;
pub mod options;
pub mod port;
pub mod relay;
pub mod retention;
pub mod settings;
pub mod time;
pub mod totals;
