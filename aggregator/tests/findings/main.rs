//! Who is blamed for what, in jobs whose states are known exactly.

mod agreement;
mod job;
mod mixed;
mod priorities;
mod routines;
mod stale;
mod unknown_waits;
