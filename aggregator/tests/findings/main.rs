//! Who is blamed for what, in jobs whose states are known exactly.

mod agreement;
mod arguments;
mod counts;
mod deaths;
mod decisions;
mod first_difference;
#[path = "../../../tests/generated/job/history_builder.rs"]
mod history_builder;
mod job;
mod late;
mod livelocks;
mod mixed;
mod mpi_errors;
mod naming;
mod priorities;
mod routines;
mod skipped_sends;
mod stale;
mod training;
mod unknown_waits;
mod unlisted_sends;
