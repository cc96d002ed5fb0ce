//! Hookline: webhooks as a PostgreSQL extension. See `docs/architecture.md`.

mod api;
mod inbox;
mod listener;
mod pg;
mod policy;
mod portal;
mod receiving;
mod schema;
mod server_config;
mod serving;
mod store;
mod transport;
mod verifying;
mod worker;

pgrx::pg_module_magic!();

/// Starts no thread and no random generator: the postmaster forks after this.
#[pgrx::pg_guard]
pub extern "C-unwind" fn _PG_init() {
    server_config::define_gucs();
    if pg::process::is_preloading() {
        pg::registry::reserve();
        worker::register_launcher();
    }
}
