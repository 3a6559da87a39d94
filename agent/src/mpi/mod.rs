//! What MPI knows of a rank: the library's message queues, and the recorder's tables.

pub mod queues;
pub mod record;
