//! What MPI knows of a rank: the library's message queues, and the recorder's tables.

mod group;
pub mod queues;
pub mod record;
