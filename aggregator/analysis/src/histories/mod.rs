//! Aligning the ranks' histories of collective calls, to find the first one that differs.
