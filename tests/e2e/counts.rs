//! Counts and neighbours that disagree, and the requests of MPI 4.
