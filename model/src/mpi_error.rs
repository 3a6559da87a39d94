//! An MPI error that ends the job.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, CommunicatorId, MpiCall, Peer, Tag};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MpiError {
    pub call: Option<MpiCall>,
    pub kind: MpiErrorKind,
    /// The most specific line of the library's own message.
    pub message: Option<String>,
    /// The communicator, window or file that the call was given.
    pub object: Option<CommunicatorId>,
    /// The arguments that are wrong in the way that the error's class says.
    pub arguments: Vec<InvalidArgument>,
    /// After a truncation or an error in a status, the receives of which one may have failed.
    pub receives: Vec<FailedReceive>,
    /// What the rank has run out of, the place that made most first.
    pub leaks: Vec<Leak>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MpiErrorKind {
    /// The standard's name for it, such as `MPI_ERR_RANK`.
    Class(String),
    BeforeInit,
    AfterFinalize,
    /// The library gave no class that whyhang knows, as when one of its own assertions fails.
    Unclassified,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InvalidArgument {
    /// As in the standard.
    pub name: String,
    pub value: ArgumentValue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ArgumentValue {
    Number(i64),
    /// In a group of this size.
    Rank {
        rank: i32,
        size: u32,
    },
    /// By its name, such as `MPI_COMM_NULL`.
    Constant(String),
    NullPointer,
    /// It has been freed, or never was a handle of that type.
    DeadHandle,
    Uncommitted,
    /// The same address as the argument of this name.
    SameAs(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailedReceive {
    pub object: CommunicatorId,
    /// Of the message, where MPI has told them; otherwise what the receive asked for.
    pub source: Peer,
    pub tag: Tag,
    /// The size of its buffer.
    pub room: u64,
    /// The size of the message, where MPI has told it.
    pub sent: Option<u64>,
    pub site: Option<CodeAddress>,
}

/// The live handles that one place in the program has made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leak {
    pub resource: Resource,
    pub count: u64,
    /// With those of all other places.
    pub total: u64,
    pub call: Option<MpiCall>,
    pub site: Option<CodeAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Communicators,
    Windows,
    Files,
    Requests,
}

impl MpiError {
    pub const TRUNCATE: &str = "MPI_ERR_TRUNCATE";
    pub const IN_STATUS: &str = "MPI_ERR_IN_STATUS";

    pub fn class(&self) -> Option<&str> {
        match &self.kind {
            MpiErrorKind::Class(name) => Some(name),
            _ => None,
        }
    }

    /// Whether the class says nothing of the cause. Libraries give these when they run out of
    /// something, and when another rank is gone.
    pub fn is_unspecific(&self) -> bool {
        const CLASSES: [&str; 5] = [
            "MPI_ERR_OTHER",
            "MPI_ERR_INTERN",
            "MPI_ERR_UNKNOWN",
            "MPI_ERR_NO_MEM",
            "MPI_ERR_PROC_FAILED",
        ];
        self.kind == MpiErrorKind::Unclassified
            || self.class().is_some_and(|name| CLASSES.contains(&name))
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let receives = self.receives.iter().filter_map(|receive| receive.site);
        receives.chain(self.leaks.iter().filter_map(|leak| leak.site))
    }
}
