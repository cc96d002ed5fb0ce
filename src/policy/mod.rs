//! The rules of the product, with no Postgres, no I/O and no clock.

pub mod auth;
pub mod circuit;
pub mod cursor;
pub mod endpoint;
pub mod error;
pub mod event;
pub mod filter;
pub mod headers;
pub mod horizon;
pub mod legacy_signature;
pub mod options;
pub mod pattern;
pub mod rate;
pub mod retry;
pub mod scheduler;
pub mod sealing;
pub mod settings;
pub mod shard;
pub mod signing;
pub mod time;
