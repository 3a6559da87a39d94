//! The branch at which the paths of ranks parted, and the variables of its condition.
//!
//! A function's flow graph comes from its source text where that can be trusted, since optimisers
//! move and merge branches. Its machine code serves where there is no source, and shows the
//! branches that macros hide. Each layer uses only those before it:
//!
//! | Layer | What it does |
//! |---|---|
//! | `arch` | decodes instructions and jump tables |
//! | `graph` | is a function's flow graph, and finds loops and deciding nodes |
//! | `source`, `machine` | build flow graphs |
//! | `code` | reads each file and function once |
//! | `paths` | finds the calls of a path in their functions' graphs |
//! | `supergraph` | joins the graphs along several paths |
//! | `values` | reads a variable in the right frame of a thread |
//! | `candidates` | finds the branches between two paths, and ranks them |
//! | `guards` | adds those around calls that are on neither path, such as a send that was left out |
//! | `decisions` | is the interface |

mod arch;
mod candidates;
mod code;
mod decisions;
mod graph;
mod guards;
mod machine;
mod paths;
mod source;
mod supergraph;
mod values;

pub use self::code::Code;
pub use self::decisions::Answer;
pub use self::values::{Probe, ThreadView};

/// The parts from which other analyses of machine code build their flow graphs.
pub mod machine_code {
    pub use crate::arch::{Callee, Flow, decode, stub_slot};
    pub use crate::machine::{Imports, blocks, landing_pads};

    pub mod aarch64 {
        pub use crate::arch::aarch64::{Access, Stored, Writes, instructions};
    }
}
