//! Ranks that have failed or were killed.
