//! How a rank has failed.

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordedFailure {
    pub kind: u32,
    /// The signal, error code or exit status.
    pub code: i32,
    /// Of a fault; all ones for a signal that was sent. For an `ABORT` by the library itself, that
    /// of a [`RecordedError`](super::RecordedError).
    pub address: u64,
    pub nanoseconds: u64,
}

impl RecordedFailure {
    pub const SIGNAL: u32 = 1;
    pub const ABORT: u32 = 2;
    pub const EXIT: u32 = 3;
}
