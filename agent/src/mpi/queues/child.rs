//! The queue host's process.

use whyhang_model::{Gap, Pid};
pub use whyhang_target::process::child::{Child, Failure, Owner};

use super::{READ_LIMIT, gap};

pub fn start(owner: Owner, rank: Pid) -> Result<Child, Failure> {
    Child::spawn("queue-host", owner, rank)
}

pub fn gap_of(failure: Failure) -> Gap {
    const BROKEN: &str = "Check that it belongs to the job's MPI; --queue-library names another.";
    match failure {
        Failure::NotStarted(error) => gap(
            format!("the queue library's process could not start as the rank's owner: {error}"),
            "Run whyhang as that user.",
        ),
        Failure::TimedOut => gap(
            format!(
                "the queue library did not finish within {} s",
                READ_LIMIT.as_secs()
            ),
            BROKEN,
        ),
        Failure::Died(_) => {
            let how = failure
                .signal()
                .map_or("ended its process".to_owned(), |s| {
                    format!("crashed with {s}")
                });
            gap(format!("the queue library {how}"), BROKEN)
        }
    }
}
