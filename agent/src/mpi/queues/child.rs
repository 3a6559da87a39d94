//! The queue host's process.

use whyhang_model::{Gap, Pid};
use whyhang_protocol::child_link::{ChildFailure, ChildLink};
use whyhang_target::process::child::ChildProcess;
use whyhang_target::process::owner::Owner;

use super::{READ_LIMIT, gap};

pub fn start(owner: &Owner, rank: Pid) -> Result<ChildLink, ChildFailure> {
    let started = ChildProcess::spawn("queue-host", owner, rank);
    let (mut process, socket) = started.map_err(ChildFailure::NotStarted)?;
    ChildLink::new(socket, move || process.end())
}

pub fn gap_of(failure: ChildFailure) -> Gap {
    const BROKEN: &str = "Check that it belongs to the job's MPI; --queue-library names another.";
    match failure {
        ChildFailure::NotStarted(error) => gap(
            format!("the queue library's process could not start as the rank's owner: {error}"),
            "Run whyhang as that user.",
        ),
        ChildFailure::TimedOut => gap(
            format!(
                "the queue library did not finish within {} s",
                READ_LIMIT.as_secs()
            ),
            BROKEN,
        ),
        ChildFailure::Died(_) => {
            let how = failure
                .signal()
                .map_or("ended its process".to_owned(), |s| {
                    format!("crashed with {s}")
                });
            gap(format!("the queue library {how}"), BROKEN)
        }
    }
}
