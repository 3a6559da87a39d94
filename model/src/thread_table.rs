//! The encoding of a snapshot's threads. Ranks that spin in one MPI call are caught at dozens of
//! instructions, so each stack gives only the frames in which it differs from the one before.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Frame, Motion, Python, RankSet, Thread, ThreadState, rank_table};

type Threads = BTreeMap<(Thread, u32), RankSet>;
type Entry = ((Thread, u32), RankSet);

/// So that a few bytes cannot ask for much memory.
const MAX_SHARED: u8 = 64;

#[derive(Serialize, Deserialize)]
struct ThreadRow<'a> {
    is_main: bool,
    shared_frames: u8,
    own_frames: Cow<'a, [Frame]>,
    state: Cow<'a, ThreadState>,
    motion: Motion,
    python: Cow<'a, Option<Python>>,
    copies: u32,
    ranks: Cow<'a, RankSet>,
}

pub fn serialize<S: Serializer>(threads: &Threads, serializer: S) -> Result<S::Ok, S::Error> {
    let mut previous = &[][..];
    serializer.collect_seq(threads.iter().map(|((thread, copies), ranks)| {
        let pairs = std::mem::replace(&mut previous, &thread.frames)
            .iter()
            .zip(&thread.frames);
        let shared = pairs
            .take(MAX_SHARED.into())
            .take_while(|(a, b)| a == b)
            .count();
        ThreadRow {
            is_main: thread.is_main,
            shared_frames: shared as u8,
            own_frames: Cow::Borrowed(&thread.frames[shared..]),
            state: Cow::Borrowed(&thread.state),
            motion: thread.motion,
            python: Cow::Borrowed(&thread.python),
            copies: *copies,
            ranks: Cow::Borrowed(ranks),
        }
    }))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Threads, D::Error> {
    entries(deserializer).map(BTreeMap::from_iter)
}

/// For a file, in which threads may differ only in fields that are skipped.
pub fn deserialize_added<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Threads, D::Error> {
    entries(deserializer).map(rank_table::add_up)
}

fn entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    let rows = Vec::<ThreadRow>::deserialize(deserializer)?;
    let mut threads = Vec::<Entry>::with_capacity(rows.len());
    for row in rows {
        let previous = threads
            .last()
            .map_or(&[][..], |((thread, _), _)| &thread.frames);
        let shared = (previous.get(..row.shared_frames.into()))
            .filter(|_| row.shared_frames <= MAX_SHARED)
            .ok_or_else(|| serde::de::Error::custom("a stack shares frames that are not there"))?;
        let thread = Thread {
            is_main: row.is_main,
            frames: [shared, &row.own_frames].concat(),
            state: row.state.into_owned(),
            motion: row.motion,
            python: row.python.into_owned(),
        };
        threads.push(((thread, row.copies), row.ranks.into_owned()));
    }
    Ok(threads)
}
