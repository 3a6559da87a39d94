//! Calls that have their counterparts and do not return. The library is suspect only if nothing
//! that could be wrong with them was left uncompared.

use std::collections::BTreeSet;

use whyhang_model::{MpiCall, RankSet};

use super::Kind;
use super::causes::Cause;
use super::odd_ranks::Job;
use crate::stacks::describe::activities;
use crate::wording::english;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uncompared {
    Counts,
    Datatypes,
    Operations,
    Neighbours,
    OtherArguments,
    EarlierArguments,
    ForgottenCalls,
    /// Some were not counted, or not told apart.
    Messages,
    MatchedProbes,
    Wildcards,
    Locks,
    Polls,
    OtherThreads,
    /// All that only the recorder sees.
    Unrecorded,
}

impl Uncompared {
    /// The arguments besides the root in which the members of a collective must agree. None for
    /// a call that is not known to be a collective.
    pub fn arguments_of(call: &MpiCall) -> Option<&'static [Self]> {
        let name = call.name().strip_prefix("MPI_")?.to_ascii_lowercase();
        let blocking = name.strip_prefix('i').unwrap_or(&name);
        let begins = |starts: &[&str]| starts.iter().any(|start| blocking.starts_with(start));
        Some(match blocking {
            "barrier" | "comm_dup" | "comm_idup" | "win_free" => &[],
            _ if begins(&["reduce", "allreduce", "scan", "exscan"]) => {
                &[Self::Counts, Self::Datatypes, Self::Operations]
            }
            _ if begins(&["bcast", "gather", "scatter", "allgather", "alltoall"]) => {
                &[Self::Counts, Self::Datatypes]
            }
            _ if begins(&["neighbor_"]) => &[Self::Counts, Self::Datatypes, Self::Neighbours],
            _ => return None,
        })
    }

    fn words(self) -> &'static str {
        match self {
            Self::Counts => "counts",
            Self::Datatypes => "datatypes",
            Self::Operations => "reduction operations",
            Self::Neighbours => "lists of neighbours",
            Self::OtherArguments => "arguments",
            Self::EarlierArguments => "the arguments of earlier collective calls",
            Self::ForgottenCalls => "collective calls that are too old to be remembered",
            Self::Messages => "messages that could not be counted",
            Self::MatchedProbes => "the receives that must follow MPI_Mprobe",
            Self::Wildcards => "the messages that wildcard receives have taken",
            Self::Locks => "the window's locks",
            Self::Polls => "the results of probes",
            Self::OtherThreads => "the calls of other threads",
            Self::Unrecorded => "all earlier calls",
        }
    }
}

pub fn cause(job: &Job, agreeing: RankSet, uncompared: &BTreeSet<Uncompared>) -> Cause {
    let place = activities(&job.leading.of(&agreeing));
    let who = format!("{} {place}", english::ranks_are(&agreeing));
    if uncompared.is_empty() {
        return Cause::new(
            Kind::LibraryFault,
            agreeing,
            format!("{who}, and the calls agree, yet none has returned"),
            "If it is not just slow, suspect the MPI library or the network, not the program. Try another transport or version.",
        );
    }
    let left = english::list(&Vec::from_iter(uncompared.iter().map(|it| it.words())));
    let next_step = match uncompared.contains(&Uncompared::Unrecorded) {
        true => {
            "Check those in the program; `whyhang run` compares more. If they are right and the job is not just slow, try another transport or version of MPI."
        }
        false => {
            "Check those in the program. If they are right and the job is not just slow, try another transport or version of MPI."
        }
    };
    let summary = format!("{who}, and no counterpart is missing, but {left} were not compared");
    Cause::new(Kind::UncomparedCalls, agreeing, summary, next_step)
}
