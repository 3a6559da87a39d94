//! The branch that split the ranks of a Python program, and its values.
