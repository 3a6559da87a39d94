//! Unwinding and DWARF, on small programs that the system's compilers build. No test needs MPI.

mod debug_files;
mod dwarf;
mod support;
mod unwinding;
