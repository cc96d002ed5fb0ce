//! Everything that touches the network. It runs on the I/O thread, so nothing here may call Postgres.

pub mod attempt;
mod client;
mod clients;
pub mod descriptors;
pub mod destinations;
pub mod failure;
pub mod guard;
pub mod io_thread;
pub mod network;
mod oauth;
pub mod otlp;
mod proxy;
mod resolver;
mod response;
pub mod target;
pub mod tls;
pub mod tray;
pub mod vault;
