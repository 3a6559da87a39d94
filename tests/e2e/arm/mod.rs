//! The aarch64 build of whyhang, in an emulated machine.

mod arguments;
mod cores;
mod debugger;
mod hosts;
mod install;
mod machine;
mod python;
mod recorder;
mod stacks;
