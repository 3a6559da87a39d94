//! Expressions in the frames of small programs that the tests build.

mod c;
mod cpp;
mod fortran;
mod support;
