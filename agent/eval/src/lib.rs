//! Expressions in C, C++ and Fortran, and the values that they have in a frame.
//!
//! Each layer uses only those before it:
//!
//! | Layer | What it does |
//! |---|---|
//! | `syntax` | parses a text into a tree |
//! | `types` | reads types from DWARF |
//! | `scopes` | finds what a name means at an address of one binary |
//! | `arch` | knows the processor's registers and ABI |
//! | `state` | reads one rank's memory, registers and loaded binaries |
//! | `locations` | runs DWARF expressions, and reads the bytes that they locate |
//! | `objects` | makes typed values, and reaches their members and elements |
//! | `formatting` | prints values as gdb does |
//! | `evaluation` | applies a tree's operators to values |
//! | `expression`, `variables`, `structure`, `type_texts`, `examine`, `readings`, `storage` | are the interface |

mod arch;
mod error;
mod evaluation;
mod examine;
mod expression;
mod formatting;
mod locations;
mod memo;
mod objects;
mod readings;
mod scopes;
mod state;
mod storage;
mod structure;
mod syntax;
mod type_texts;
mod types;
mod variables;

pub use self::evaluation::assign::PendingWrite;
pub use self::examine::{Examined, examine};
pub use self::expression::{Expression, Watched};
pub use self::readings::{Meaning, Occurrence};
pub use self::state::FrameContext;
pub use self::storage::{Storage, variables_in};
pub use self::structure::{Listed, children, listed_variables, member_names, variable};
pub use self::type_texts::{TypeDetail, type_text};
pub use self::variables::{Variables, returned, variable_names, variables};
