//! What is known of a rank's MPI calls: by the recorder, or else from its stacks.

pub mod arguments;
pub mod record;
