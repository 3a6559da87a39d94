//! The arguments of the MPI call in which a thread stands, without debug information.
//!
//! A call's arguments lie in registers that the callee is free to reuse. But value numbering shows
//! which other registers and memory cells held the same values at the call, and those can still be
//! read. A value is right or unknown. Each layer uses only those before it:
//!
//! | Layer | What it does |
//! |---|---|
//! | `statements` | is what instructions do, in terms of no processor |
//! | `arch` | turns instructions into statements, and knows the calling convention |
//! | `analysis` | finds what each register and cell holds at a point of a function, once for a host |
//! | `thread` | turns such values into numbers, from the frames of one thread |
//! | `mpi` | finds the MPI call on a stack, and knows its parameters and the library's constants |

mod analysis;
mod arch;
mod mpi;
mod statements;
mod thread;

pub use self::analysis::Code;
pub use self::mpi::{
    BlockedCall, CallArguments, CommunicatorHandle, LocalRank, LocalTransfer, is_in_mpi,
};
pub use self::thread::ThreadView;
