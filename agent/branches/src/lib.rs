//! The branch at which the paths of ranks parted, and the variables of its condition.
