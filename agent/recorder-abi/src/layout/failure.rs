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

/// After the run's name, that of the socket at which a rank asks to have its end timed.
pub const EXIT_SUFFIX: &[u8] = b"-exit";

pub const THROWS: usize = 16;
pub const THROW_FRAMES: usize = 12;
pub const MESSAGE_BYTES: usize = 512;
/// How libgfortran's messages begin that come before or after the one that counts.
pub const FORTRAN_REMARKS: [&[u8]; 2] = [b"Note: ", b"\nCould not print backtrace"];

/// What the runtimes of C++ and Fortran forget before a rank dies or hangs. It is exported as
/// `WHYHANG_RUNTIME_NOTES`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RuntimeNotes {
    /// Throw number `n`, from 0 on, is at `n % THROWS`.
    pub throw_count: u64,
    pub throws: [RecordedThrow; THROWS],
    /// The latest that libgfortran has printed, up to the first zero.
    pub fortran_message: [u8; MESSAGE_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordedThrow {
    pub object: u64,
    pub type_info: u64,
    /// The sum of the slots' moves at that time.
    pub moves: u64,
    /// Return addresses, innermost first, up to the first zero.
    pub path: [u64; THROW_FRAMES],
    /// Up to the first zero. Only `std::runtime_error`, `std::logic_error` and their heirs have one.
    pub message: [u8; MESSAGE_BYTES],
}
