//! Branches and values in small programs, as real compilers build them.

mod guards;
mod lines;
mod support;
mod values;
