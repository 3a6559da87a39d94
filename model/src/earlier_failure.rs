//! A failure that a rank has met, and has not yet died of.

use serde::{Deserialize, Serialize};

use crate::CodeAddress;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EarlierFailure {
    pub kind: EarlierFailureKind,
    /// The calls that led to it, outermost first. Empty if they are not known.
    pub path: Vec<CodeAddress>,
    /// In the words of the program or its runtime.
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EarlierFailureKind {
    /// A fatal signal whose handler has not returned.
    Signal { number: i32, address: Option<u64> },
    /// One of C++. The type is not known of one that was counted and not found.
    Exception {
        stage: ExceptionStage,
        type_name: Option<String>,
    },
    /// Fortran's `STOP` or `ERROR STOP`.
    Stop { is_error: bool },
    /// Fortran's runtime has found an error, and exits.
    RuntimeError,
    /// The C library aborts, as for a failed `assert` or a damaged heap.
    FailedCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ExceptionStage {
    /// The thread is in `std::terminate`.
    Uncaught,
    /// Destructors run on its way to a catch block.
    InFlight,
    /// The thread is in its catch block.
    Handled,
    /// It is the rank's latest, and its catch block has ended. The rank has made so many MPI calls
    /// since the throw.
    Finished { calls_since: u64 },
}

impl EarlierFailure {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.path.iter().copied()
    }
}
