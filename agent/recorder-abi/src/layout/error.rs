//! An error for which the MPI library is about to end the job.

/// `MPI_Rget_accumulate` has the most.
pub const MAX_ARGUMENTS: usize = 13;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordedError {
    pub kind: u32,
    /// Open MPI's error code.
    pub code: i32,
    /// The address of a C string of the library's, or zero.
    pub text: u64,
    /// The recorded call that the thread is in, by its index in the table, or `NO_CALL`. The rest
    /// describes that call.
    pub call: u32,
    /// The index of its slot.
    pub slot: u32,
    pub arguments: [u64; MAX_ARGUMENTS],
    /// For each argument, the id of the communicator, window or file that has it as its handle.
    pub objects: [u64; MAX_ARGUMENTS],
}

impl RecordedError {
    /// Open MPI has called a fatal handler. The text begins with the call's name.
    pub const OPEN_MPI_HANDLER: u32 = 1;
    /// Open MPI gives up inside a call, without any handler.
    pub const OPEN_MPI_ABORT: u32 = 2;
    /// The text is the whole message of a library of MPICH's family.
    pub const MPICH_MESSAGE: u32 = 3;
    /// The text is the name of a call that came before `MPI_Init`.
    pub const BEFORE_INIT: u32 = 4;
    /// The same for one that came after `MPI_Finalize`.
    pub const AFTER_FINALIZE: u32 = 5;

    pub const NO_CALL: u32 = u32::MAX;

    /// The recorder calls the function of this name once it has noted the error.
    pub const HOOK: &str = "whyhang_on_noted_error";
    /// How the messages of MPICH's `MPID_Abort` begin: ch4's, and then ch3's.
    pub const MPICH_MESSAGES: [&str; 4] = [
        "Abort(",
        "Fatal error in ",
        "I/O error: ",
        "internal ABORT - ",
    ];
}
