//! The component han, which runs the collectives of a communicator that spans hosts on others that
//! it splits off: one within each host, and one across them.

use std::collections::BTreeSet;

use whyhang_target::memory::{Memory, PAGE};

use super::{CLASS_SIZE, CommunicatorLayout, OpenMpiRank};

const MODULE_CLASS: &str = "mca_coll_han_module_t";
const MAX_MODULE_BYTES: u64 = 1 << 14;

/// From the name that Open MPI gives a communicator, such as `MPI COMM 3 SPLIT_TYPE FROM 0`.
pub fn index_of_parent(name: &str) -> Option<u64> {
    let (start, parent) = name.rsplit_once(" FROM ")?;
    (start.starts_with("MPI COMM") && start.contains(" SPLIT")).then(|| parent.parse().ok())?
}

/// Whether the han module of `parent` points to `child`, itself or through an array of two. Its
/// type is in no installed header.
pub fn holds<M: Memory>(
    rank: &OpenMpiRank<M>,
    layout: &CommunicatorLayout,
    parent: u64,
    child: u64,
) -> bool {
    let Some((module, size)) = module(rank, layout, parent) else {
        return false;
    };
    let offsets = (0..size.min(MAX_MODULE_BYTES)).step_by(8);
    let fields = BTreeSet::from_iter(offsets.filter_map(|offset| rank.word(module, offset)));
    let leads_to_child =
        |&array: &u64| [0, 8].iter().any(|&at| rank.word(array, at) == Some(child));
    fields.contains(&child) || fields.range(PAGE..).any(leads_to_child)
}

/// With its size.
fn module<M: Memory>(
    rank: &OpenMpiRank<M>,
    layout: &CommunicatorLayout,
    communicator: u64,
) -> Option<(u64, u64)> {
    let table = rank.word(communicator, layout.collectives)?;
    let modules = (layout.modules.iter()).filter_map(|&offset| rank.word(table, offset));
    BTreeSet::from_iter(modules)
        .range(PAGE..)
        .find_map(|&module| {
            // An object starts with its class, and a class with its name.
            let class = rank.word(module, 0)?;
            let name = rank.memory.string(rank.word(class, 0)?, 64);
            (name == MODULE_CLASS).then_some((module, rank.word(class, CLASS_SIZE)?))
        })
}
