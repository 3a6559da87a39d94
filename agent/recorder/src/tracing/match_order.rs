//! Counting wildcard receives, and the sources that a match order gives them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_containers::Map;
use whyhang_trace::{MATCH_ORDER_VARIABLE, match_order};

use crate::record::{self, MemberList, with_state};
use crate::sys;
use crate::sys::SpinLock;

/// This rank's world sources plus one, by ordinal.
static SOURCES: SpinLock<Map> = SpinLock::new(Map::EMPTY);
static WILDCARDS: AtomicU64 = AtomicU64::new(0);

/// Says whether this rank has any match to force. whyhang has checked the text.
#[cold]
pub fn begin() -> bool {
    let text = sys::variable(MATCH_ORDER_VARIABLE).and_then(|text| str::from_utf8(text).ok());
    let own = record::rank_and_size().0 as u32;
    SOURCES.with(|sources| {
        for forced in match_order::parse(text.unwrap_or_default()).flatten() {
            if forced.rank == own {
                sources.insert(forced.ordinal, forced.source.saturating_add(1));
            }
        }
        !sources.is_empty()
    })
}

pub fn next_ordinal() -> u64 {
    WILDCARDS.load(Relaxed) + 1
}

pub fn take_ordinal() -> u64 {
    WILDCARDS.fetch_add(1, Relaxed) + 1
}

pub fn world_source(ordinal: u64) -> Option<u32> {
    Some(SOURCES.with(|sources| sources.get(ordinal))? - 1)
}

/// The number under which a communicator receives from this world rank.
#[cold]
pub fn source_in(communicator: u64, world_rank: u32) -> Option<i32> {
    let rank = with_state(|state| {
        Some(state.object(communicator).and_then(|object| {
            let Some(members) = object.member_list() else {
                return (world_rank < object.local_size).then_some(world_rank as usize);
            };
            let (local, remote) = members.split_at_checked(object.local_size as usize)?;
            let sources = if remote.is_empty() { local } else { remote };
            sources.iter().position(|&rank| rank as u32 == world_rank)
        }))
    });
    Some(rank?? as i32)
}
