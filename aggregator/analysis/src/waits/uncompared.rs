//! What whyhang has not compared about calls that have their counterparts.

use whyhang_model::MpiCall;

use super::calls::CollectiveKind;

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
    /// The arguments besides the root in which the members of a collective must agree.
    pub fn arguments_of(call: &MpiCall) -> &'static [Self] {
        match CollectiveKind::of(call) {
            Some(CollectiveKind::WithoutData) => &[],
            Some(CollectiveKind::Reduction) => &[Self::Counts, Self::Datatypes, Self::Operations],
            Some(CollectiveKind::Transfer) => &[Self::Counts, Self::Datatypes],
            Some(CollectiveKind::Neighborhood) => {
                &[Self::Counts, Self::Datatypes, Self::Neighbours]
            }
            None => &[Self::OtherArguments],
        }
    }

    pub fn words(self) -> &'static str {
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
