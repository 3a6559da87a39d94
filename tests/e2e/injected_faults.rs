//! Faults injected into software that we did not write.
