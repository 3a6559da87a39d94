//! The aarch64 build of whyhang, in an emulated machine.

mod hosts;
mod install;
mod machine;
