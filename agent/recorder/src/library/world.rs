//! The ways in which the program has started MPI, and the group of all ranks through each.
//!
//! The recorder opens no session and keeps no group, since either would keep MPI running.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use whyhang_recorder_containers::Array;

use super::abi::MpiAbi;
use super::queries::Query;
use crate::sys;
use crate::sys::SpinLock;

static HAS_WORLD: AtomicBool = AtomicBool::new(false);
static HAS_HAD_WORLD: AtomicBool = AtomicBool::new(false);
static SESSIONS: SpinLock<Array<u64>> = SpinLock::new(Array::EMPTY);
/// How many threads hold a group of one of the sessions.
static GROUPS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Whether `MPI_Init` has returned, and `MPI_Finalize` has not.
pub fn has_world() -> bool {
    HAS_WORLD.load(SeqCst)
}

pub fn has_had_world() -> bool {
    HAS_HAD_WORLD.load(SeqCst)
}

pub fn set_has_world(has_world: bool) {
    HAS_HAD_WORLD.fetch_or(has_world, SeqCst);
    HAS_WORLD.store(has_world, SeqCst);
}

pub fn has_session() -> bool {
    session_count() > 0
}

pub fn session_count() -> usize {
    SESSIONS.with(|sessions| sessions.len())
}

pub fn add_session(handle: u64) -> Option<()> {
    SESSIONS.with(|sessions| sessions.push(handle))
}

/// Once it has returned, the recorder has no group of that session. None if it is not open.
pub fn remove_session(handle: u64) -> Option<()> {
    SESSIONS
        .with(|sessions| sessions.swap_remove(sessions.iter().position(|&it| it == handle)?))?;
    while GROUPS_IN_USE.load(SeqCst) != 0 {
        sys::yield_now();
    }
    Some(())
}

impl MpiAbi {
    /// Calls `visit` with the group of all ranks, and frees it.
    pub(super) fn with_world_group<T>(&self, visit: impl FnOnce(u64) -> Option<T>) -> Option<T> {
        let session = SESSIONS.with(|sessions| {
            let session = *sessions.first()?;
            GROUPS_IN_USE.fetch_add(1, SeqCst);
            Some(session)
        });
        let Some(session) = session else {
            return has_world().then(|| self.with_group(Query::Group, self.world, visit))?;
        };
        let (name, mut group) = (c"mpi://WORLD".as_ptr() as usize, 0u64);
        let words = [session as usize, name, &raw mut group as usize];
        let result = (self.group_from_pset)
            .filter(|function| function.call(words) == 0)
            .and_then(|_| self.with_own_group(group, visit));
        GROUPS_IN_USE.fetch_sub(1, SeqCst);
        result
    }

    pub fn rank_and_size(&self) -> Option<(i32, i32)> {
        self.with_world_group(|world| self.rank_and_size_in(world))
    }

    pub(super) fn rank_and_size_in(&self, group: u64) -> Option<(i32, i32)> {
        let rank = self.ask::<i32>(Query::GroupRank, group)?;
        Some((rank, self.ask(Query::GroupSize, group)?)).filter(|_| rank >= 0)
    }
}
