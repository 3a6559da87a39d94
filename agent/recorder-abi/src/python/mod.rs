//! The structures of CPython that both the recorder and the agent read.

pub mod layout;
pub mod lines;
mod releases;
pub mod trace_table;
