//! Branches and values in small programs, as real compilers build them.

mod lines;
mod support;
mod values;
