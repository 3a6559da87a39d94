//! The core files of a dead job.
