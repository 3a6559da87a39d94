//! Pure functions from a snapshot to its verdict and its findings.

pub mod findings;
