//! The Python frames of a rank.
