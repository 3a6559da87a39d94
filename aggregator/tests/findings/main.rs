//! Who is blamed for what, in jobs whose states are known exactly.

mod agreement;
mod job;
mod routines;
mod stale;
mod unknown_waits;
