//! The content of format 2: MessagePack in which fields and variants go by name, so that a reader
//! can skip what a later whyhang has added. `docs/formats.md` gives the rules.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use rmp_serde::decode::{self, ReadRefReader};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::FileError;
use crate::check::Check;
use crate::gap::Reason;
use crate::{
    Arguments, CallCounts, Collectives, Communicator, CommunicatorId, Cost, Decision, Divergence,
    EarlierFailure, FoldedPeer, Gap, GapKind, Gpus, History, JobExit, Message, MpiError,
    OutsideWait, Pids, Rank, RankSet, RankState, Repetition, Sampling, Snapshot, Symbols, Thread,
    UnlistedSends, printable, rank_table, thread_table,
};

/// Of arrays and maps inside each other.
const MAX_DEPTH: usize = 64;
const MAX_NAME_CHARS: usize = 60;

/// A section, field or gap reason that a reader must not skip, since its diagnosis would be wrong.
/// A file lists those that it uses, and a reader refuses a file that lists one which is not here.
struct Required {
    name: &'static str,
    is_used: fn(&Snapshot) -> bool,
}

const REQUIRED: &[Required] = &[
    Required {
        name: "check",
        is_used: |snapshot| snapshot.check.is_some(),
    },
    Required {
        name: "gaps",
        is_used: |snapshot| !snapshot.gaps.is_empty(),
    },
    Required {
        name: "states.doubts",
        is_used: |snapshot| snapshot.states.keys().any(|state| !state.doubts.is_empty()),
    },
    Required {
        name: "unlisted_sends",
        is_used: |snapshot| !snapshot.unlisted_sends.is_empty(),
    },
];

/// The fields of a [`Snapshot`], as a file has them. A new one needs `#[serde(default)]`.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Snapshot")]
struct Sections {
    size: u32,
    finished: bool,
    exit: Option<JobExit>,
    sampling: Sampling,
    #[serde(default)]
    standstill: Option<Duration>,
    hosts: BTreeMap<String, RankSet>,
    silent_hosts: BTreeMap<String, RankSet>,
    pids: Pids,
    cores: BTreeMap<Rank, String>,
    held: RankSet,
    #[serde(serialize_with = "thread_table::serialize")]
    #[serde(deserialize_with = "thread_table::deserialize_added")]
    threads: BTreeMap<(Thread, u32), RankSet>,
    symbols: Symbols,
    communicators: BTreeMap<CommunicatorId, Communicator>,
    #[serde(deserialize_with = "rank_table::deserialize_united")]
    messages: BTreeMap<Vec<Message<FoldedPeer>>, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    unlisted_sends: BTreeMap<UnlistedSends, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    arguments: BTreeMap<Vec<Arguments<FoldedPeer>>, RankSet>,
    #[serde(deserialize_with = "rank_table::deserialize_united")]
    states: BTreeMap<RankState<FoldedPeer>, RankSet>,
    objects: BTreeMap<CommunicatorId, Communicator>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    histories: BTreeMap<History, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    counts: BTreeMap<CallCounts, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    mpi_errors: BTreeMap<MpiError, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    earlier_failures: BTreeMap<EarlierFailure, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    outside_waits: BTreeMap<OutsideWait, RankSet>,
    #[serde(default, deserialize_with = "rank_table::deserialize_united")]
    repetitions: BTreeMap<Repetition, RankSet>,
    #[serde(default)]
    decisions: BTreeMap<Divergence, Decision>,
    #[serde(default)]
    collectives: Collectives,
    #[serde(default)]
    check: Option<Check>,
    gpus: Gpus,
    #[serde(serialize_with = "write_gaps", deserialize_with = "read_gaps")]
    gaps: BTreeMap<Gap, RankSet>,
    cost: Cost,
}

pub fn write(snapshot: &Snapshot, output: impl Write) -> io::Result<()> {
    let used = REQUIRED.iter().filter(|item| (item.is_used)(snapshot));
    let required = Vec::from_iter(used.map(|item| item.name));
    let mut serializer = rmp_serde::Serializer::new(output).with_struct_map();
    (required.serialize(&mut serializer))
        .and_then(|()| Sections::serialize(snapshot, &mut serializer))
        .map_err(io::Error::other)
}

pub fn read(content: &[u8]) -> Result<Snapshot, FileError> {
    let mut deserializer = deserializer(content);
    let required = Vec::<&str>::deserialize(&mut deserializer).map_err(|_| FileError::Damaged)?;
    let is_known = |name: &str| REQUIRED.iter().any(|item| item.name == name);
    if let Some(name) = required.into_iter().find(|name| !is_known(name)) {
        return Err(unknown(name));
    }
    Sections::deserialize(&mut deserializer)
        .map_err(|error| unknown_variant(&error).map_or(FileError::Damaged, unknown))
}

fn deserializer(bytes: &[u8]) -> rmp_serde::Deserializer<ReadRefReader<'_, [u8]>> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    deserializer
}

/// serde tells of it only in words.
fn unknown_variant(error: &decode::Error) -> Option<&str> {
    let decode::Error::Syntax(message) = error else {
        return None;
    };
    message.strip_prefix("unknown variant `")?.split('`').next()
}

fn unknown(name: &str) -> FileError {
    let name = String::from_iter(name.chars().take(MAX_NAME_CHARS));
    FileError::Unknown(printable(&name))
}

#[derive(Serialize, Deserialize)]
struct GapRow {
    kind: GapKind,
    /// MessagePack of its own, so that a reader can go on after a reason that it does not know.
    #[serde(with = "serde_bytes")]
    reason: Vec<u8>,
    ranks: RankSet,
}

fn write_gaps<S: Serializer>(gaps: &BTreeMap<Gap, RankSet>, output: S) -> Result<S::Ok, S::Error> {
    let row = |(Gap { kind, reason }, ranks): (&Gap, &RankSet)| {
        Ok(GapRow {
            kind: *kind,
            reason: rmp_serde::to_vec_named(reason).map_err(ser::Error::custom)?,
            ranks: ranks.clone(),
        })
    };
    let rows: Result<Vec<_>, S::Error> = gaps.iter().map(row).collect();
    rows?.serialize(output)
}

fn read_gaps<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Gap, RankSet>, D::Error> {
    let gap = |row: GapRow| {
        let reason = read_reason(&row.reason).unwrap_or(Reason::Unknown);
        (Gap::new(row.kind, reason), row.ranks)
    };
    let rows = Vec::deserialize(input)?;
    Ok(rank_table::unite(rows.into_iter().map(gap).collect()))
}

fn read_reason(bytes: &[u8]) -> Result<Reason, decode::Error> {
    // A reason may hold a reason, and enums count towards the depth only while they are skipped.
    IgnoredAny::deserialize(&mut deserializer(bytes))?;
    Reason::deserialize(&mut deserializer(bytes))
}
