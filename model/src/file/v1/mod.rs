//! Format 1, as it was released, and its migration to the live [`crate::Snapshot`].
//!
//! It is postcard, which goes by position, so no field or variant in this folder may be added,
//! removed, moved or given another type. No live type is read here: when one changes, only the
//! conversion follows.

mod frozen;
mod gaps;
mod ranks;
mod stacks;
mod waits;

use std::time::Duration;

use self::frozen::{Map, Migrate, frozen_structs};
use self::gaps::Gap;
use self::ranks::{Pids, Rank, RankSet};
use self::stacks::{Gpus, Symbols, Threads};
use self::waits::{Communicator, CommunicatorId, Message, RankState};

pub fn read(body: &[u8]) -> Option<crate::Snapshot> {
    postcard::from_bytes(body).map(Snapshot::migrate).ok()
}

frozen_structs! {
    Snapshot => crate::Snapshot {
        size: u32,
        finished: bool,
        sampling: Sampling,
        hosts: Map<String, RankSet>,
        silent_hosts: Map<String, RankSet>,
        pids: Pids,
        cores: Map<Rank, String>,
        held: RankSet,
        threads: Threads,
        symbols: Symbols,
        communicators: Map<CommunicatorId, Communicator>,
        messages: Map<Vec<Message>, RankSet>,
        states: Map<RankState, RankSet>,
        objects: Map<CommunicatorId, Communicator>,
        gpus: Gpus,
        gaps: Map<Gap, RankSet>,
        cost: Cost;
        exit = None;
        check = None;
        unlisted_sends = Default::default();
        arguments = Default::default();
        counts = Default::default();
        standstill = None;
        histories = Default::default();
        mpi_errors = Default::default();
        earlier_failures = Default::default();
        outside_waits = Default::default();
        repetitions = Default::default();
        collectives = Default::default();
        decisions = Default::default()
    }
    Sampling => crate::Sampling { samples: u32, interval: Duration }
    Cost => crate::Cost { longest_hold: Duration, debug_info: Duration }
}
