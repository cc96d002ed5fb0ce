//! The rules of receiving a webhook, with no Postgres, no I/O and no clock.

pub mod answer;
pub mod body;
mod handshake;
pub mod json;
mod keys;
mod layout;
pub mod patterns;
pub mod preset;
pub mod presets;
mod proof;
#[cfg(test)]
mod property_tests;
pub mod reception;
pub mod request;
pub mod source;
mod twilio;
