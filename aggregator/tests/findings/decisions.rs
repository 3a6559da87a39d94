//! The branch that split the ranks, and its values.
