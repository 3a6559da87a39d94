//! What the size and speed of the snapshot file are compared with.

use whyhang_model::*;

/// No rank is like another, as when each has a share of the data of its own size.
pub fn without_folding(mut snapshot: Snapshot) -> Snapshot {
    let bytes = |rank: Rank| u64::from(rank.0.reverse_bits() >> 8);
    let queues = snapshot.messages.iter().flat_map(|(messages, ranks)| {
        ranks.iter().map(|rank| {
            let mut own = messages.clone();
            (own.iter_mut()).for_each(|message| message.bytes = Some(bytes(rank)));
            (own, rank.into())
        })
    });
    let states = snapshot.states.iter().flat_map(|(state, ranks)| {
        ranks.iter().map(|rank| {
            let mut own = state.clone();
            let operations = (own.record.iter_mut()).flat_map(|record| &mut record.operations);
            operations.for_each(|operation| operation.bytes = bytes(rank));
            (own, rank.into())
        })
    });
    (snapshot.messages, snapshot.states) = (queues.collect(), states.collect());
    snapshot
}

/// A file that goes by position, as format 1 does, and so has the least that a format can cost.
pub fn positional_file(snapshot: &Snapshot) -> Vec<u8> {
    file::with_header(1, &postcard::to_stdvec(snapshot).unwrap()).unwrap()
}
