//! The MPI functions that the recorder itself calls.

use super::lookup::MpiLibrary;
use crate::sys::Function;

/// In the order of `QUERIES`.
#[derive(Clone, Copy)]
pub enum Query {
    Rank,
    Size,
    ThreadLevel,
    IsInter,
    Group,
    RemoteGroup,
    WindowGroup,
    GroupRank,
    GroupSize,
    Translate,
    FreeGroup,
    TypeSize,
    WasCancelled,
    PackSize,
    Pack,
    ContiguousType,
    CommitType,
    FreeType,
    CreateKey,
    SetAttribute,
    FreeKey,
    Topology,
    Dimensions,
    Shift,
    GraphDegree,
    GraphNeighbours,
    DistributedDegrees,
    DistributedNeighbours,
}

const QUERIES: [&str; 28] = [
    "Comm_rank",
    "Comm_size",
    "Query_thread",
    "Comm_test_inter",
    "Comm_group",
    "Comm_remote_group",
    "Win_get_group",
    "Group_rank",
    "Group_size",
    "Group_translate_ranks",
    "Group_free",
    "Type_size_x",
    "Test_cancelled",
    "Pack_size",
    "Pack",
    "Type_contiguous",
    "Type_commit",
    "Type_free",
    "Comm_create_keyval",
    "Comm_set_attr",
    "Comm_free_keyval",
    "Topo_test",
    "Cartdim_get",
    "Cart_shift",
    "Graph_neighbors_count",
    "Graph_neighbors",
    "Dist_graph_neighbors_count",
    "Dist_graph_neighbors",
];

pub type QueryTable = [Function; QUERIES.len()];

/// None if the library lacks one.
pub fn look_up(library: MpiLibrary) -> Option<QueryTable> {
    let mut queries = [Function::at(0); QUERIES.len()];
    for (query, name) in queries.iter_mut().zip(QUERIES) {
        *query = library.function(name)?;
    }
    Some(queries)
}
