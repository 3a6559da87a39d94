//! Branches and values in small programs, as real compilers build them.

#[path = "../../../../tests/support/emulated.rs"]
mod emulated;
mod guards;
mod lines;
mod support;
mod values;
