//! The batch schedulers that whyhang knows.

pub mod slurm;
