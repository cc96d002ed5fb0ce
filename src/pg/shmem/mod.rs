//! What processes tell each other through shared memory.

pub mod debts;
pub mod flushed;
pub mod pipe;
pub mod refusals;
pub mod registry;
pub mod reserves;
pub mod resting;
pub mod run_state;
mod segment;
mod slots;
pub mod wake;
