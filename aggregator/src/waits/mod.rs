//! Who waits for whom, and which ranks can never continue.

pub mod blocked_calls;
pub mod blocked_ranks;
pub mod cycles;
pub mod doubts;
pub mod graph;
pub mod proof;
pub mod queues;
pub mod records;
pub mod states;
pub mod transfers;
