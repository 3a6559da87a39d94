//! Holding a rank at an error for which the MPI library is about to end the job.
//!
//! No error handler is replaced, and MPI is not called. The recorder looks on as the library takes
//! its own way out, so the program's handlers, the message and the exit status stay as they are.

mod exits;
mod note;

pub use exits::{watch_fatal_errors, watch_fatal_handlers};
