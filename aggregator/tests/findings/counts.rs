//! Counts and neighbours that disagree.
