//! A job that whyhang starts itself, for `run` or `debug`.

pub mod command;
pub mod preparation;
pub mod process;
mod recorder;
pub mod signals;
mod terminal;
pub mod variables;
