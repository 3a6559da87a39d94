//! What a Python rank forgets before an agent can look: the lines of its calls, and its exception.
//! Under `whyhang debug`, also its breakpoints and steps.

pub mod debugging;
mod interpreter;
mod sites;
mod uncaught;

pub use sites::{described_line, is_interpreter, is_running, lines};

/// Called by the thread that has initialised MPI.
pub fn begin() {
    if uncaught::keep().is_some() {
        sites::begin();
    }
}
