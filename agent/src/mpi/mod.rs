//! What the recorder knows of a rank's MPI calls.

pub mod record;
