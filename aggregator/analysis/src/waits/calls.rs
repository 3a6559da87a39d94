//! The properties of MPI calls that waits and findings depend on.

use whyhang_model::MpiCall;

/// What a collective call does with the data of its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveKind {
    /// It has no argument in which the members could differ.
    WithoutData,
    Reduction,
    Transfer,
    Neighborhood,
}

/// The blocking calls that move data. Each also has a nonblocking and a persistent form.
const DATA_COLLECTIVES: [(CollectiveKind, &[&str]); 3] = [
    (
        CollectiveKind::Reduction,
        &[
            "reduce",
            "allreduce",
            "reduce_scatter",
            "reduce_scatter_block",
            "scan",
            "exscan",
        ],
    ),
    (
        CollectiveKind::Transfer,
        &[
            "bcast",
            "gather",
            "gatherv",
            "scatter",
            "scatterv",
            "allgather",
            "allgatherv",
            "alltoall",
            "alltoallv",
            "alltoallw",
        ],
    ),
    (
        CollectiveKind::Neighborhood,
        &[
            "neighbor_allgather",
            "neighbor_allgatherv",
            "neighbor_alltoall",
            "neighbor_alltoallv",
            "neighbor_alltoallw",
        ],
    ),
];

impl CollectiveKind {
    /// None for a call that is no collective, or one whose arguments are not known.
    pub fn of(call: &MpiCall) -> Option<Self> {
        let name = call.name().strip_prefix("MPI_")?.to_ascii_lowercase();
        if let "barrier" | "ibarrier" | "comm_dup" | "comm_idup" | "win_free" = &*name {
            return Some(Self::WithoutData);
        }
        let blocking = name.strip_prefix('i').or(name.strip_suffix("_init"));
        let blocking = blocking.unwrap_or(&name);
        let mut kinds = DATA_COLLECTIVES.iter();
        Some(kinds.find(|(_, names)| names.contains(&blocking))?.0)
    }
}

/// Whether it is a blocking collective that has a root.
pub fn is_rooted(call: &MpiCall) -> bool {
    matches!(
        call.name(),
        "MPI_Bcast" | "MPI_Reduce" | "MPI_Gather" | "MPI_Gatherv" | "MPI_Scatter" | "MPI_Scatterv"
    )
}

/// Whether it sends its messages on a communicator of which only some members make the call.
pub fn is_of_subgroup(call: &MpiCall) -> bool {
    matches!(
        call.name(),
        "MPI_Comm_create_group" | "MPI_Intercomm_create"
    )
}

/// Whether it makes a communicator from a group, and needs no parent.
pub fn creates_from_group(call: &MpiCall) -> bool {
    matches!(
        call.name(),
        "MPI_Comm_create_from_group" | "MPI_Intercomm_create_from_groups"
    )
}

pub const FINALIZE: &str = "MPI_Finalize";
/// Only a record tells whether it ends MPI, or one session of several.
pub const FINALIZE_SESSION: &str = "MPI_Session_finalize";

pub fn is_finalize(call: &MpiCall) -> bool {
    call.name() == FINALIZE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_collective_has_its_kind_and_a_similar_name_has_none() {
        for (name, kind) in [
            ("MPI_Ibarrier", Some(CollectiveKind::WithoutData)),
            ("MPI_Ireduce_scatter_block", Some(CollectiveKind::Reduction)),
            ("MPI_Alltoallw_init", Some(CollectiveKind::Transfer)),
            (
                "MPI_Neighbor_allgatherv",
                Some(CollectiveKind::Neighborhood),
            ),
            ("MPI_Reduce_local", None),
            ("MPI_Irecv", None),
        ] {
            let call = MpiCall::from_symbol(name).unwrap();
            assert_eq!(CollectiveKind::of(&call), kind, "{name}");
        }
    }
}
