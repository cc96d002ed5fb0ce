//! All `unsafe` code and version shims. Only a process's main thread may call into this module.

pub mod background;
pub mod call;
pub mod catalog;
pub mod commit;
pub mod customer;
pub mod encoding;
pub mod gucs;
pub mod locks;
pub mod pipe;
pub mod planner;
pub mod process;
pub mod registry;
pub mod report;
pub mod sandbox;
mod shmem;
pub mod spi;
pub mod table;
pub mod tally;
pub mod transaction;
pub mod trigger;
pub mod units;
pub mod value;
