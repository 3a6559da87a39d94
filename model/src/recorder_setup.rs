//! Why an agent could not install the recorder, or watch the ranks that have it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::gap::OwnFault;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecorderSetupError {
    /// The path has a character at which the loader splits `LD_PRELOAD`.
    SeparatorInPath,
    FolderIsNoexec,
    FolderOfOtherUser,
    TimedOut,
    /// The operating system's message.
    Io(String),
    OwnFault(OwnFault),
}

impl From<io::Error> for RecorderSetupError {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
