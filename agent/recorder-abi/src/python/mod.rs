//! The structures of CPython that both the recorder and the agent read.

mod arch;
pub mod layout;
pub mod lines;
pub mod trace_table;
