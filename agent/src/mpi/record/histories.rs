//! A rank's histories of collective calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{
    Checkpoint, CodeAddress, CommunicatorId, History, HistoryCall, MAX_RANKS, MPI4PY_METHOD,
    MpiCall, Rank, Segment, Snapshot,
};
use whyhang_recorder_abi::history::{CHECKPOINT_WORDS, MAX_SEGMENT_WORDS, latest_first};
use whyhang_recorder_abi::layout::{
    HistoryHeader, MpiObject, PATH_SITE, PackedCall, PathNode, RawArray,
};
use whyhang_target::memory::{Backed, Copies, Memory};

use super::plain::{plain, read_one, read_table};
use super::sites::{RecordedFrame, SiteReader};
use super::{RankRecord, call_name};

const MAX_OBJECTS: usize = (1 << 16) + 1;
const MAX_CHECKPOINT_WORDS: usize = 1024 * CHECKPOINT_WORDS;
/// Of one rank. Objects that it waits on come first, and then those with the most calls.
const MAX_HISTORIES: usize = 512;
/// About what one rank's segments and calls may take in a snapshot. Older ones are left out.
const MAX_BYTES: usize = 768 << 10;
const SEGMENT_BYTES: usize = 8;
const CYCLE_ENTRY_BYTES: usize = 2;
const CALL_BYTES: usize = 32;
const FRAME_BYTES: usize = 16;

plain!(HistoryHeader);

pub fn add_to(
    part: &mut Snapshot,
    rank: Rank,
    record: &RankRecord,
    space: &AddressSpace,
    wanted: &mut SymbolRequests,
) {
    let (nothing, header) = (Copies::default(), &record.summary.header);
    let pages = Backed::new(&nothing, &space.memory);
    let mut reader = HistoryReader {
        memory: &space.memory,
        sites: SiteReader::new(space, Backed::new(&nothing, &space.memory)),
        members: &pages,
        paths: header.histories.paths,
        wanted,
        methods: HashMap::new(),
    };
    let objects = read_table(&space.memory, header.objects, MAX_OBJECTS).unwrap_or_default();
    let chosen = choose(&objects, record);
    let mut bytes_left = MAX_BYTES;
    // The shortest come first, and leave what they do not need to the others.
    for (index, source) in chosen.iter().enumerate() {
        let share = bytes_left / (chosen.len() - index);
        if let Some((history, bytes)) = reader.history(source, share) {
            bytes_left = bytes_left.saturating_sub(bytes);
            part.histories.entry(history).or_default().insert(rank);
        }
    }
}

/// One history of an object.
struct Source<'a> {
    object: &'a MpiObject,
    /// How many collectives the record has of it. A rank at work may have made more since.
    collectives: u64,
    is_pickling: bool,
}

fn choose<'a>(objects: &'a [MpiObject], record: &RankRecord) -> Vec<Source<'a>> {
    let awaited = BTreeSet::from_iter(record.record.operations.iter().map(|it| it.object.0));
    let mut chosen = Vec::new();
    for object in objects {
        let has_others = object.local_size > 1 || object.remote_size > 0;
        let is_of_mpi4py = object.full_history.original != 0;
        let state = record.record.objects.get(&CommunicatorId(object.id));
        if let Some(state) = state.filter(|_| has_others && !is_of_mpi4py) {
            let source = |is_pickling| Source {
                object,
                collectives: state.collectives,
                is_pickling,
            };
            chosen.push(source(false));
            chosen.extend((object.full_history.pickling != 0).then(|| source(true)));
        }
    }
    chosen.sort_by_key(|it| (!awaited.contains(&it.object.id), Reverse(it.collectives)));
    chosen.truncate(MAX_HISTORIES);
    chosen.sort_by_key(|it| (it.is_pickling, it.collectives, it.object.id));
    chosen
}

/// A history as the recorder has it.
#[derive(Default)]
struct RawHistory {
    length: u64,
    segments: Vec<u64>,
    checkpoints: Vec<u64>,
}

impl RawHistory {
    /// With at most the last `words` of its segments. None if it has changed meanwhile.
    fn read(memory: &impl Memory, address: u64, object: u64, words: usize) -> Option<Self> {
        let header = || read_one::<HistoryHeader>(memory, address).filter(|it| it.object == object);
        // The rest of a header may be older than the version that is read with it.
        let version = Some(header()?.version).filter(|version| version % 2 == 0)?;
        let before = header()?;
        let length = before.segments.length.min(words as u64);
        let skipped = (before.segments.length - length).checked_mul(8)?;
        let address = before.segments.address.checked_add(skipped)?;
        let raw = Self {
            length: before.length,
            segments: read_table(memory, RawArray { address, length }, MAX_SEGMENT_WORDS)?,
            checkpoints: read_table(memory, before.checkpoints, MAX_CHECKPOINT_WORDS)?,
        };
        (header()?.version == version).then_some(raw)
    }
}

struct HistoryReader<'a, M, P> {
    memory: &'a M,
    sites: SiteReader<'a, P>,
    members: &'a P,
    paths: u64,
    wanted: &'a mut SymbolRequests,
    /// By the address of each frame in mpi4py, what its method stands for.
    methods: HashMap<CodeAddress, Option<MpiCall>>,
}

impl<M: Memory, P: Memory> HistoryReader<'_, M, P> {
    /// Its latest segments, of about `share` bytes, and how many bytes they are.
    fn history(&mut self, source: &Source, share: usize) -> Option<(History, usize)> {
        let (object, words) = (
            source.object,
            (share / CYCLE_ENTRY_BYTES).min(MAX_SEGMENT_WORDS),
        );
        let read = |address| RawHistory::read(self.memory, address, object.id, words.max(8192));
        let raw = match (source.is_pickling, source.collectives) {
            (true, _) => read(object.full_history.pickling)?,
            (false, 0) => RawHistory::default(),
            (false, _) => read(object.full_history.address)?,
        };
        let length = if source.is_pickling {
            raw.length
        } else {
            source.collectives
        };
        let (mut calls, mut segments, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        let mut indexes = HashMap::new();
        for segment in latest_first(&raw.segments, raw.length).skip_while(|it| it.start >= length) {
            let own = segment.length.min(length - segment.start);
            let cycle = segment.cycle.iter().take(own as usize).map(|&packed| {
                if let Some(&index) = indexes.get(&packed) {
                    return Some(index);
                }
                let (call, next) = (self.call(PackedCall(packed), object)?, calls.len() as u32);
                bytes += CALL_BYTES + FRAME_BYTES * call.path.0.len();
                let index = *calls.entry(call).or_insert(next);
                Some(*indexes.entry(packed).or_insert(index))
            });
            segments.push(Segment {
                first: segment.start + 1,
                length: own,
                cycle: cycle.collect::<Option<_>>()?,
            });
            bytes += SEGMENT_BYTES + CYCLE_ENTRY_BYTES * segment.cycle.len();
            if bytes > share {
                break;
            }
        }
        segments.reverse();
        let mut calls = Vec::from_iter(calls);
        calls.sort_by_key(|&(_, index)| index);
        let checkpoints = raw.checkpoints.as_chunks().0.iter();
        let checkpoints = checkpoints.map(|&[number, signatures, paths]| Checkpoint {
            number,
            signatures,
            paths,
        });
        let history = History {
            object: CommunicatorId(object.id),
            length,
            calls: calls.into_iter().map(|(call, _)| call).collect(),
            segments,
            checkpoints: checkpoints.filter(|it| it.number <= length).collect(),
            is_pickling: source.is_pickling,
        };
        history.is_consistent().then_some((history, bytes))
    }

    fn call(&mut self, packed: PackedCall, object: &MpiObject) -> Option<HistoryCall> {
        let offset = u64::from(packed.path()) * size_of::<PathNode>() as u64;
        let site = if offset == 0 {
            0
        } else {
            PATH_SITE | self.paths.checked_add(offset)?
        };
        let is_pickling = packed.call() == PackedCall::PICKLING;
        let call = match is_pickling {
            true => self.pickling_method(site)?,
            false => call_name(packed.call())?,
        };
        Some(HistoryCall {
            root: self.world_rank(object, packed.root()),
            operation: packed.reduction().map(String::from),
            path: self.sites.path(site, Some(&call), self.wanted),
            call,
            is_pickling,
        })
    }

    fn world_rank(&self, object: &MpiObject, index: i32) -> Option<Rank> {
        let index = u32::try_from(index)
            .ok()
            .filter(|&it| it < object.local_size)?;
        let rank = match object.members {
            0 => index,
            members => u32::from_le_bytes(
                self.members
                    .array(members.checked_add(4 * u64::from(index))?)?,
            ),
        };
        (rank < MAX_RANKS).then_some(Rank(rank))
    }

    /// `MPI_Allreduce`, for a send or receive within mpi4py's `allreduce`.
    fn pickling_method(&mut self, site: u64) -> Option<MpiCall> {
        self.sites.frames(site, None).into_iter().find_map(|frame| {
            let RecordedFrame::Native(place, _) = frame else {
                return None;
            };
            let name = || {
                let mut request = SymbolRequests::default();
                request.add(&place);
                let function = request.names().locations.pop_first()?.1.outer.function?;
                let method = function.strip_prefix(MPI4PY_METHOD)?;
                let is_reduction = ["reduce", "allreduce", "scan", "exscan"].contains(&method);
                MpiCall::from_symbol(&format!("MPI_{method}")).filter(|_| is_reduction)
            };
            self.methods
                .entry(place.address())
                .or_insert_with(name)
                .clone()
        })
    }
}
