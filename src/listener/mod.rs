//! The HTTP server. It runs on a thread of its own and never touches Postgres: what needs SQL goes to the `Desk`.

mod body;
pub mod config;
mod connections;
pub mod desk;
mod routes;
pub mod server;
