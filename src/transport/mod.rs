//! Everything that touches the network. It runs on the I/O thread, so nothing here may call Postgres.

pub mod attempt;
mod cold_starts;
pub mod destinations;
pub mod failure;
mod features;
pub mod fetch;
pub mod http;
pub mod io_thread;
pub mod otlp;
pub mod relay;
pub mod sandbox;
pub mod secret_files;
mod shaping;
pub mod shown_headers;
mod start_order;
pub mod target;
mod tenant_slots;
pub mod thread_queue;
mod tls_advice;
