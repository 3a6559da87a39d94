//! Why a process could not be read.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProcessReason {
    Exited,
    AlreadyTraced {
        /// The name of the tracer's process.
        tracer: String,
        is_whyhang: bool,
    },
    PtraceRefused(PtraceRefusal),
}

/// The check of the kernel's that failed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PtraceRefusal {
    /// With the owner's name, or number.
    OtherUser(String),
    OtherGroup,
    NotDumpable,
    /// `kernel.yama.ptrace_scope` is 1.
    YamaAncestorsOnly,
    /// It is 2.
    YamaRootOnly,
    /// It is 3.
    YamaNoTracing,
    Seccomp,
    /// None of the above, which leaves namespaces and security modules.
    Other,
}
