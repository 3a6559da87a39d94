//! The collective calls that ranks stand in, going by their arguments.

use std::collections::BTreeMap;

use whyhang_model::{CommunicatorId, MpiCall, Peer, Rank, RankArgument, RankSet};

use super::communicators::{self, Communicators};
use super::sources::Sources;

/// Whether it waits for the members of the communicator among its arguments, and for nobody else.
pub fn is_blocking(call: &MpiCall) -> bool {
    const CALLS: [&str; 35] = [
        "Barrier",
        "Bcast",
        "Reduce",
        "Allreduce",
        "Reduce_scatter",
        "Reduce_scatter_block",
        "Scan",
        "Exscan",
        "Gather",
        "Gatherv",
        "Scatter",
        "Scatterv",
        "Allgather",
        "Allgatherv",
        "Alltoall",
        "Alltoallv",
        "Alltoallw",
        "Neighbor_allgather",
        "Neighbor_allgatherv",
        "Neighbor_alltoall",
        "Neighbor_alltoallv",
        "Neighbor_alltoallw",
        "Comm_dup",
        "Comm_dup_with_info",
        "Comm_create",
        "Comm_split",
        "Comm_split_type",
        "Cart_create",
        "Cart_sub",
        "Dist_graph_create",
        "Dist_graph_create_adjacent",
        "File_open",
        "Win_create",
        "Win_allocate",
        "Win_allocate_shared",
    ];
    CALLS.contains(&call.name().trim_start_matches("MPI_"))
}

/// The ranks that are in one call on one communicator.
#[derive(Default)]
pub struct Callers {
    pub all: RankSet,
    /// Those of them whose root is known.
    pub by_root: BTreeMap<Rank, RankSet>,
}

/// By communicator, which may be [`communicators::OTHER`], and then by call.
pub type Collectives = BTreeMap<CommunicatorId, BTreeMap<MpiCall, Callers>>;

/// Of the threads that represent their ranks.
pub(super) fn find(
    sources: &Sources,
    usable: &RankSet,
    communicators: &Communicators,
) -> Collectives {
    let mut found = Collectives::new();
    for (arguments, ranks) in &sources.leading {
        let (id, ranks) = (communicators.id_of(arguments.communicator), ranks & usable);
        let is_known = id == communicators::OTHER || communicators.all.contains_key(&id);
        if !is_known || !is_blocking(&arguments.call) || ranks.is_empty() {
            continue;
        }
        let callers = found.entry(id).or_default();
        let callers = callers.entry(arguments.call.clone()).or_default();
        callers.all |= &ranks;
        if let Some(RankArgument::World(Peer::Rank(root))) = arguments.root {
            *callers.by_root.entry(root).or_default() |= &ranks;
        }
    }
    found
}
