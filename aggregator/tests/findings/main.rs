//! Who is blamed for what, in jobs whose states are known exactly.

mod agreement;
mod arguments;
mod counts;
mod deaths;
mod decisions;
mod first_difference;
mod job;
mod late;
mod livelocks;
mod mixed;
mod mpi_errors;
mod naming;
mod priorities;
mod routines;
mod stale;
mod unknown_waits;
mod unlisted_sends;
