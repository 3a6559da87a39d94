//! MPI errors that end the job.
