//! What the recorder would hold after many steps of a three-dimensional halo exchange.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use whyhang_model::*;

use super::code::{Place, site};
use super::{Generated, RING_TAG, scatter};

pub const WORLD: CommunicatorId = CommunicatorId(1);
pub const GRID: CommunicatorId = CommunicatorId(0x51ed_270b_8f3a_6c15);
pub const STEPS: u64 = 1203;
pub const HISTORY: usize = 16;
const NEIGHBOURS: [i64; 6] = [-1, 1, -64, 64, -4096, 4096];
const HALO_TAG: u64 = 3;

pub fn call(place: Place) -> MpiCall {
    static CALLS: LazyLock<[MpiCall; 4]> = LazyLock::new(|| {
        ["MPI_Recv", "MPI_Bcast", "MPI_Allreduce", "MPI_Waitall"]
            .map(|name| MpiCall::from_symbol(name).unwrap())
    });
    match place {
        Place::Receive => CALLS[0].clone(),
        Place::Bcast => CALLS[1].clone(),
        Place::Waitall => CALLS[3].clone(),
        _ => CALLS[2].clone(),
    }
}

pub fn collective(place: Place) -> Collective {
    Collective {
        call: call(place),
        root: (place == Place::Bcast).then_some(Rank(0)),
        site: Some(site(place)),
    }
}

pub fn standstill(rank: Rank) -> Standstill {
    let noise = Duration::from_nanos((scatter(rank.0) % 100_000_000).into());
    Standstill {
        duration: SETTLE_TIME + noise,
        processor_time: SETTLE_TIME - noise,
        did_io: scatter(rank.0) & 1 == 0,
    }
}

impl Generated {
    pub(super) fn state(
        &self,
        rank: Rank,
        pid: Pid,
    ) -> (RankState, BTreeMap<CommunicatorId, Communicator>) {
        let (place, own) = (
            self.place(rank),
            CommunicatorId(u64::from(rank.0) << 32 | 2),
        );
        let grid = ObjectState {
            collectives: STEPS,
            history: vec![collective(Place::Allreduce(0)); HISTORY],
            ..ObjectState::default()
        };
        let mut world = grid.clone();
        let row = self.row(rank);
        let has_skipped = rank == self.straggler();
        let in_row = ObjectState {
            collectives: STEPS + u64::from(!has_skipped),
            ..grid.clone()
        };
        let operation = |kind, peer, tag| Operation {
            kind,
            object: WORLD,
            peer,
            tag,
            bytes: 8,
            site: Some(site(place)),
        };
        let pending = match place {
            Place::Reading | Place::Irecv | Place::Isend | Place::Waitall => None,
            Place::Receive => {
                let kind = OperationKind::Receive {
                    deferrable: false,
                    order: 6 * STEPS,
                };
                Some(operation(kind, self.shifted(rank, 1), Tag::Value(RING_TAG)))
            }
            Place::Allreduce(_) if row.is_some() => row.as_ref().map(|&(object, _)| {
                let kind = OperationKind::Collective {
                    number: in_row.collectives,
                };
                Operation {
                    object,
                    ..operation(kind, Peer::Any, Tag::Any)
                }
            }),
            Place::Bcast | Place::Allreduce(_) => {
                world.collectives += 1;
                world.history[HISTORY - 1] = collective(place);
                let kind = OperationKind::Collective {
                    number: world.collectives,
                };
                Some(operation(kind, Peer::Any, Tag::Any))
            }
        };
        let wait = pending.as_ref().map_or(Wait::Nothing, |_| {
            Wait::Mpi(ActiveCall {
                call: call(place),
                any: false,
                polls: false,
                operations: vec![0],
                has_ready: false,
                has_unknown: false,
            })
        });
        let tally = MessageCounts {
            count: STEPS,
            tags: STEPS * HALO_TAG,
            squares: STEPS * HALO_TAG * HALO_TAG,
        };
        let channel = || Channel {
            sent: [(HALO_TAG as u32, tally)].into(),
            received: [(HALO_TAG as u32, tally)].into(),
            last_send: Some((HALO_TAG as i32, site(Place::Receive))),
            ..Channel::default()
        };
        let record = Record {
            world_size: self.size(),
            complete: true,
            quiet: Some(standstill(rank)),
            objects: [(WORLD, world), (GRID, grid), (own, ObjectState::default())]
                .into_iter()
                .chain(row.iter().map(|&(id, _)| (id, in_row.clone())))
                .collect(),
            operations: Vec::from_iter(pending),
            channels: NEIGHBOURS
                .map(|step| ((GRID, self.shifted(rank, step)), channel()))
                .into(),
            ..Record::default()
        };
        let alone = Communicator {
            name: "MPI_COMM_SELF".to_owned(),
            size: 1,
            group: rank.into(),
            remote_group: None,
        };
        let state = RankState {
            doubts: Default::default(),
            threads: vec![ThreadWait {
                tid: pid,
                is_main: true,
                wait,
            }],
            record: Some(record),
        };
        let shared = [(WORLD, Communicator::WORLD), (GRID, "grid")];
        let shared = shared.map(|(id, name)| (id, self.whole(name)));
        let row = row.map(|(id, members)| {
            let row = Communicator {
                size: members.len() as u32,
                group: members.into(),
                ..self.whole("row")
            };
            (id, row)
        });
        (
            state,
            shared
                .into_iter()
                .chain([(own, alone)])
                .chain(row)
                .collect(),
        )
    }
}
