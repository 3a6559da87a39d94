//! Workers that are built by hand, whole and damaged.
