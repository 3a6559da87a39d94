//! What a thread waits for outside MPI.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, Pid};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutsideWait {
    /// These two tell the rank's threads apart. `site` is the program's innermost frame.
    pub is_main: bool,
    pub site: CodeAddress,
    /// Any one of them ends the wait.
    pub objects: Vec<WaitObject>,
    /// The process behind the first object, then the one for which that waits, and so on.
    pub processes: Vec<AwaitedProcess>,
}

impl OutsideWait {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        std::iter::once(self.site)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WaitObject {
    StandardInput,
    /// Or standard error.
    StandardOutput,
    File {
        path: String,
        access: FileAccess,
    },
    Fifo {
        path: String,
        access: FileAccess,
    },
    Pipe {
        access: FileAccess,
    },
    /// `address` is that of its peer, or its own while it accepts.
    Socket {
        address: Option<String>,
        access: SocketAccess,
    },
    Child,
    FileLock {
        path: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FileAccess {
    Open,
    Read,
    Write,
    /// Such as `stat` or `close`.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SocketAccess {
    Connect,
    Accept,
    Receive,
    Send,
}

/// A child, the holder of a lock, or the process at the other end of a pipe.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AwaitedProcess {
    /// Without arguments, which may hold secrets.
    pub program: String,
    pub relation: ProcessRelation,
    pub activity: ProcessActivity,
}

/// To the process that waits for it. Only a stranger keeps its pid, so that alike ranks fold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProcessRelation {
    Itself,
    Child,
    Other(Pid),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProcessActivity {
    Computing,
    /// In a call that does nothing but sleep.
    Asleep,
    Stopped,
    Uninterruptible,
    Waiting(WaitObject),
    /// It waits for something else, or may not be read.
    Unknown,
}
