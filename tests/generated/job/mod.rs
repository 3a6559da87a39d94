//! What each host of a generated job would find, folded as an agent folds it.

pub mod code;
mod halo;
pub mod histories;
mod history_builder;
mod records;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use whyhang_model::*;

use self::code::Place;

/// It shares no factor with the numbers of hosts, so each host has ranks of every group.
const STRIDE: u32 = 5;
const QUEUES_WORLD: CommunicatorId = CommunicatorId(0x9d2c_5680_a1b2_c3d4);
/// A million ranks have a thousand rows.
const ROW_LENGTH: u32 = 1024;
const RING_TAG: i32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// One rank reads a file while all others are in `MPI_Allreduce`.
    Straggler,
    /// Every rank receives from the next.
    Ring,
    /// Ranks are dealt round-robin to five lines, of which one makes another call.
    Strided,
    /// One rank skipped a reduction long ago, and has come to the broadcast after their loop.
    Skipped,
    /// The same, where each row of ranks has a communicator for the reductions.
    SkippedInRow,
    /// No two ranks are alike. One sends a wrong tag, and all but its receiver wait in reductions.
    WrongTagInHalo,
    /// No two ranks are alike. One reads a file, and all others wait for their neighbours.
    LateInHalo,
}

#[derive(Clone, Copy, Debug)]
pub struct Generated {
    pub fault: Fault,
    /// As under `whyhang run`. Otherwise there are only stacks and queues.
    pub recorded: bool,
    /// Ranks are dealt round-robin to hosts too, and not in blocks.
    pub cyclic: bool,
    pub hosts: u32,
    pub ranks_per_host: u32,
    /// At how many instructions of MPI's progress loop the waiting ranks are caught.
    pub spin_spots: u32,
}

impl Generated {
    pub fn all(hosts: u32) -> impl Iterator<Item = Self> {
        let faults = [Fault::Straggler, Fault::Ring, Fault::Strided].map(|fault| (fault, false));
        let faults = faults.into_iter().chain([(Fault::Strided, true)]);
        let cases = faults.flat_map(|case| [(case, true), (case, false)]);
        // Only the recorder knows of earlier calls.
        let skips = [Fault::Skipped, Fault::SkippedInRow].map(|fault| ((fault, false), true));
        cases
            .chain(skips)
            .map(move |((fault, cyclic), recorded)| Self {
                fault,
                recorded,
                cyclic,
                hosts,
                ranks_per_host: 128,
                spin_spots: 24,
            })
    }

    pub fn size(&self) -> u32 {
        self.hosts * self.ranks_per_host
    }

    pub fn name_of(host: u32) -> String {
        format!("nid{host:06}")
    }

    pub fn ranks_on(&self, host: u32) -> RankSet {
        let rank = |slot| match self.cyclic {
            true => slot * self.hosts + host,
            false => host * self.ranks_per_host + slot,
        };
        (0..self.ranks_per_host).map(rank).map(Rank).collect()
    }

    pub fn straggler(&self) -> Rank {
        Rank(self.size() / 3)
    }

    pub fn place(&self, rank: Rank) -> Place {
        match self.fault {
            Fault::WrongTagInHalo | Fault::LateInHalo => self.halo().unwrap().place(rank),
            Fault::Straggler if rank == self.straggler() => Place::Reading,
            Fault::Straggler => Place::Allreduce(0),
            Fault::Ring => Place::Receive,
            Fault::Strided if rank.0 % STRIDE == STRIDE - 1 => Place::Bcast,
            Fault::Strided => Place::Allreduce(rank.0 % STRIDE),
            _ if rank != self.straggler() && self.row(rank) == self.row(self.straggler()) => {
                Place::Allreduce(1)
            }
            Fault::Skipped | Fault::SkippedInRow => Place::Bcast,
        }
    }

    fn row(&self, rank: Rank) -> Option<(CommunicatorId, Range<u32>)> {
        let first = rank.0 - rank.0 % ROW_LENGTH;
        let id = CommunicatorId(u64::from(first) << 32 | 3);
        (self.fault == Fault::SkippedInRow)
            .then(|| (id, first..self.size().min(first + ROW_LENGTH)))
    }

    fn shifted(&self, rank: Rank, offset: i64) -> Peer {
        let peer = (i64::from(rank.0) + offset).rem_euclid(self.size().into());
        Peer::Rank(Rank(peer as u32))
    }

    fn whole(&self, name: &str) -> Communicator {
        Communicator {
            name: name.to_owned(),
            size: self.size(),
            group: RankSet::from(0..self.size()),
            remote_group: None,
        }
    }

    /// A collective waits for its partner in the round of recursive doubling that cannot finish.
    fn messages(&self, rank: Rank) -> Vec<Message> {
        let partner = |round: u32| self.shifted(Rank(rank.0 ^ (1 << round)), 0);
        let (purpose, peer, tag) = match (self.place(rank), self.fault) {
            (Place::Reading, _) => return Vec::new(),
            (Place::Receive, _) => (Purpose::PointToPoint, self.shifted(rank, 1), RING_TAG),
            (Place::Bcast, _) => (Purpose::Collective, self.shifted(rank, -1), -17),
            (_, Fault::Straggler) => {
                let round = (rank.0 ^ self.straggler().0).ilog2();
                (Purpose::Collective, partner(round), -12)
            }
            _ => (Purpose::Collective, partner(rank.0 / 2 % 3), -12),
        };
        vec![Message {
            queue: Queue::Receive,
            purpose,
            communicator: QUEUES_WORLD,
            peer,
            tag: Tag::Value(tag),
            bytes: Some(8),
            matched: false,
            holds_sender: false,
        }]
    }

    /// The three stages: stacks, queues and lines.
    pub fn parts(&self, host: u32) -> [Snapshot; 3] {
        let ranks = self.ranks_on(host);
        let (mut stacks, mut queues) = (SnapshotBuilder::default(), SnapshotBuilder::default());
        let pid = |slot| Pid(200_000 + (scatter(host) % 100_000) as i32 + 3 * slot);
        let pids: Pids = ranks.iter().zip((0..).map(pid)).collect();
        let mut pasts = BTreeMap::<_, RankSet>::new();
        for (rank, pid) in pids.iter() {
            for thread in code::threads(self.place(rank), scatter(rank.0) % self.spin_spots) {
                stacks
                    .part
                    .threads
                    .entry((thread, 1))
                    .or_default()
                    .insert(rank);
            }
            if let Some(halo) = self.halo() {
                stacks.add_state(rank, halo.state(rank, pid), BTreeMap::new());
                queues.add_messages(rank, halo.messages(rank));
                continue;
            }
            if self.recorded {
                let (state, objects) = self.state(rank, pid);
                stacks.add_state(rank, state, objects);
                pasts.entry(self.past(rank)).or_default().insert(rank);
            }
            queues.add_messages(rank, self.messages(rank));
        }
        let (mut stacks, mut queues) = (stacks.fold(), queues.fold());
        for (past, ranks) in pasts {
            for history in self.histories(past) {
                *stacks.histories.entry(history).or_default() |= &ranks;
            }
        }
        stacks.pids = pids;
        stacks.sampling = Sampling {
            samples: 3,
            interval: Duration::from_millis(500),
        };
        stacks.hosts.insert(Self::name_of(host), ranks);
        queues.communicators = [
            (QUEUES_WORLD, self.whole(Communicator::WORLD)),
            (CommunicatorId(QUEUES_WORLD.0 + 1), self.whole("grid")),
        ]
        .into();
        if let Some(halo) = self.halo() {
            halo.add_communicators(&self.ranks_on(host), &mut stacks, &mut queues);
        }
        let mut lines = Snapshot::default();
        (stacks.symbols, lines.symbols) = code::symbols(&stacks);
        [stacks, queues, lines]
    }
}

/// Stands in for chance.
pub fn scatter(number: u32) -> u32 {
    let mixed = u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}
