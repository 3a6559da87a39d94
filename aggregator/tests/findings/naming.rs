//! How functions and waits are named.
