//! Ranks that SIGKILL ends.
