//! What follows from a snapshot, before anybody is blamed.
//!
//! Each module uses only those before it: `wording`, `stacks`, `messages`, `waits`, `histories`.

pub mod histories;
pub mod messages;
pub mod stacks;
pub mod training;
pub mod waits;
pub mod wording;
