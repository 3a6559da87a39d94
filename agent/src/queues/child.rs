//! The queue host's process.

use whyhang_protocol::{Gap, Pid};

use super::{READ_LIMIT, gap};
pub use crate::process::child::{Child, Failure, Owner};

impl Child {
    /// Starts a queue host.
    pub fn start(owner: Owner, rank: Pid) -> Result<Self, Failure> {
        Self::spawn("queue-host", owner, rank)
    }
}

impl Failure {
    pub fn gap(self) -> Gap {
        const BROKEN: &str =
            "Check that it belongs to the job's MPI; --queue-library names another.";
        match self {
            Self::NotStarted(error) => gap(
                format!("the queue library's process could not start as the rank's owner: {error}"),
                "Run whyhang as that user.",
            ),
            Self::TimedOut => gap(
                format!(
                    "the queue library did not finish within {} s",
                    READ_LIMIT.as_secs()
                ),
                BROKEN,
            ),
            Self::Died(_) => {
                let how = self.signal().map_or("ended its process".to_owned(), |s| {
                    format!("crashed with {s}")
                });
                gap(format!("the queue library {how}"), BROKEN)
            }
        }
    }
}
