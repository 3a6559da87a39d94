//! An MPI error under a fatal handler.

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordedError {
    pub address: u64,
}
