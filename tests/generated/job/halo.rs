//! A three-dimensional halo exchange in which no two ranks are alike.
//!
//! The cells of a torus are dealt to the ranks in a scrambled order, so each rank has neighbours of
//! its own. Each direction between two neighbours has its own tag, size and number of messages. The
//! ranks also form a square, with a communicator for each row and for each column.

use std::collections::BTreeMap;

use whyhang_model::*;

use super::code::{Place, site};
use super::histories::history;
use super::records::{GRID, HISTORY, STEPS, WORLD, call, collective, standstill};
use super::{Fault, Generated, QUEUES_WORLD, scatter};

const QUEUES_GRID: CommunicatorId = CommunicatorId(QUEUES_WORLD.0 + 1);
const IN_ROW: Place = Place::Allreduce(0);
const IN_COLUMN: Place = Place::Allreduce(1);
/// Each is the other's inverse, modulo any power of two.
const SCRAMBLE: [u32; 2] = [0x9e37_79b1, 0x0e8b_2f51];
/// What the faulty sender adds to its tag.
const TAG_ERROR: i32 = 1;

/// The job's size is a power of two, and at least 64.
#[derive(Clone, Copy)]
pub struct Halo {
    bits: u32,
    /// If so, every step ends in a reduction over the row and one over the column.
    has_wrong_tag: bool,
    /// The rank that never gets its message, or that is late.
    odd: Rank,
}

/// The messages from one rank to one neighbour.
struct Flow {
    tag: i32,
    bytes: u64,
    /// How many there were before the first step.
    earlier: u64,
}

/// One of a rank's communicators.
struct Membership {
    ids: [CommunicatorId; 2],
    name: &'static str,
    /// Its members are `first + stride * n` for each `n` below `size`.
    first: u32,
    stride: u32,
    size: u32,
    place: Place,
    collectives: u64,
}

impl Generated {
    pub fn halos(hosts: u32) -> impl Iterator<Item = Self> {
        [Fault::WrongTagInHalo, Fault::LateInHalo]
            .into_iter()
            .map(move |fault| Self {
                fault,
                ..Self::all(hosts).next().unwrap()
            })
    }

    pub fn halo(&self) -> Option<Halo> {
        matches!(self.fault, Fault::WrongTagInHalo | Fault::LateInHalo).then(|| {
            assert!(self.size().is_power_of_two() && self.size() >= 64);
            Halo {
                bits: self.size().ilog2(),
                has_wrong_tag: self.fault == Fault::WrongTagInHalo,
                odd: self.straggler(),
            }
        })
    }
}

impl Halo {
    fn mask(self) -> u32 {
        (1 << self.bits) - 1
    }

    fn cell(self, rank: Rank) -> u32 {
        let mixed = rank.0.wrapping_mul(SCRAMBLE[0]) & self.mask();
        mixed ^ mixed >> self.bits.div_ceil(2)
    }

    fn rank_in(self, cell: u32) -> Rank {
        let mixed = cell ^ cell >> self.bits.div_ceil(2);
        Rank(mixed.wrapping_mul(SCRAMBLE[1]) & self.mask())
    }

    /// For each dimension, where its coordinate lies in a cell's number, and its length.
    fn axes(self) -> [(u32, u32); 3] {
        let [x, y] = [1, 2].map(|thirds| self.bits * thirds / 3);
        [(0, 1 << x), (x, 1 << (y - x)), (y, 1 << (self.bits - y))]
    }

    fn neighbours(self, rank: Rank) -> impl Iterator<Item = Rank> {
        let cell = self.cell(rank);
        self.axes().into_iter().flat_map(move |(shift, length)| {
            let others = cell & !((length - 1) << shift);
            [1, length - 1]
                .map(|step| self.rank_in(others | (((cell >> shift) + step) % length) << shift))
        })
    }

    /// The neighbour whose latest message to the odd rank has the wrong tag.
    pub fn faulty_sender(self) -> Option<Rank> {
        self.neighbours(self.odd)
            .next()
            .filter(|_| self.has_wrong_tag)
    }

    /// The latest step that it has begun. Without reductions, it gets one beyond its neighbours.
    fn step(self, rank: Rank) -> u64 {
        let cells = [rank, self.odd].map(|rank| self.cell(rank));
        let distances = self.axes().map(|(shift, length)| {
            let ahead = (cells[0] >> shift).wrapping_sub(cells[1] >> shift) % length;
            u64::from(ahead.min(length - ahead))
        });
        STEPS + u64::from(!self.has_wrong_tag) * distances.iter().sum::<u64>()
    }

    fn flow(self, from: Rank, to: Rank) -> Flow {
        let chance = |salt| scatter(scatter(from.0 + salt) ^ to.0);
        Flow {
            tag: (chance(0) % 32_000) as i32,
            bytes: 8 * u64::from(1 + chance(1) % 100),
            earlier: (chance(2) % 10_000).into(),
        }
    }

    fn row_length(self) -> u32 {
        1 << (self.bits / 2)
    }

    pub fn place(self, rank: Rank) -> Place {
        let is_in_odd_row = rank.0 / self.row_length() == self.odd.0 / self.row_length();
        match (self.has_wrong_tag, rank == self.odd) {
            (false, true) => Place::Reading,
            (false, false) | (true, true) => Place::Waitall,
            (true, false) if is_in_odd_row => IN_ROW,
            (true, false) => IN_COLUMN,
        }
    }

    fn memberships(self, rank: Rank) -> [Membership; 4] {
        let (size, length, place) = (self.mask() + 1, self.row_length(), self.place(rank));
        let whole = |ids, name| Membership {
            ids,
            name,
            first: 0,
            stride: 1,
            size,
            place: Place::Bcast,
            collectives: 2 * HISTORY as u64,
        };
        let part = |name, first: u32, stride, size, own, has_begun: bool| {
            let id = |salt| {
                let number = (first << 2 | salt) << 1 | u32::from(stride == 1);
                CommunicatorId(u64::from(scatter(number)) << 32 | u64::from(number))
            };
            Membership {
                ids: [id(1), id(2)],
                name,
                first,
                stride,
                size,
                place: own,
                collectives: STEPS - u64::from(!has_begun),
            }
        };
        let (column, is_reducing) = (rank.0 % length, matches!(place, Place::Allreduce(_)));
        [
            whole([WORLD, QUEUES_WORLD], Communicator::WORLD),
            whole([GRID, QUEUES_GRID], "grid"),
            part("row", rank.0 - column, 1, length, IN_ROW, is_reducing),
            part(
                "column",
                column,
                length,
                size / length,
                IN_COLUMN,
                place == IN_COLUMN,
            ),
        ]
    }

    fn channel(self, rank: Rank, peer: Rank) -> Channel {
        let tallies = |tag: i32, count: u64| {
            let counts = MessageCounts {
                count,
                tags: count * tag as u64,
                squares: count * (tag as u64).pow(2),
            };
            (tag as u32 % TAG_BUCKETS, counts)
        };
        let (out, back, step) = (
            self.flow(rank, peer),
            self.flow(peer, rank),
            self.step(rank),
        );
        let is_wrong = Some(rank) == self.faulty_sender() && peer == self.odd;
        let mut sends = vec![(out.tag, out.earlier + step - u64::from(is_wrong))];
        sends.extend(is_wrong.then_some((out.tag + TAG_ERROR, 1)));
        let (bytes, site) = (out.bytes, site(Place::Isend));
        let last = |tag| LastSend {
            tag,
            bytes,
            site: Some(site),
        };
        // A receive counts once its wait has returned.
        let received = back.earlier + step - u64::from(self.place(rank) == Place::Waitall);
        Channel {
            sent: sends
                .iter()
                .map(|&(tag, count)| tallies(tag, count))
                .collect(),
            received: [tallies(back.tag, received)].into(),
            last_send: sends.last().map(|&(tag, _)| (tag, site)),
            last_sends: (sends
                .iter()
                .map(|&(tag, _)| (tag as u32 % TAG_BUCKETS, last(tag))))
            .collect(),
        }
    }

    fn operations(self, rank: Rank) -> Vec<Operation> {
        let (place, step) = (self.place(rank), self.step(rank));
        if let Some(own) = self.memberships(rank).iter().find(|it| it.place == place) {
            return vec![Operation {
                kind: OperationKind::Collective {
                    number: own.collectives,
                },
                object: own.ids[0],
                peer: Peer::Any,
                tag: Tag::Any,
                bytes: 8,
                site: Some(site(place)),
            }];
        }
        let exchange = (self.neighbours(rank).zip(6 * step..)).flat_map(|(peer, order)| {
            let operation = |kind, tag, bytes, place| Operation {
                kind,
                object: GRID,
                peer: Peer::Rank(peer),
                tag: Tag::Value(tag),
                bytes,
                site: Some(site(place)),
            };
            let (out, back) = (self.flow(rank, peer), self.flow(peer, rank));
            let receive = OperationKind::Receive {
                deferrable: false,
                order,
            };
            let send = OperationKind::Send {
                synchronous: false,
                number: out.earlier + step,
            };
            [
                operation(receive, back.tag, 0, Place::Irecv),
                operation(send, out.tag, out.bytes, Place::Isend),
            ]
        });
        exchange.filter(|_| place == Place::Waitall).collect()
    }

    pub fn state(self, rank: Rank, pid: Pid) -> RankState {
        let (place, operations) = (self.place(rank), self.operations(rank));
        let object = |it: Membership| {
            let state = ObjectState {
                collectives: it.collectives,
                history: vec![collective(it.place); HISTORY],
                ..ObjectState::default()
            };
            (it.ids[0], state)
        };
        let wait = match place {
            Place::Reading => Wait::Nothing,
            _ => Wait::Mpi(ActiveCall {
                call: call(place),
                any: false,
                polls: false,
                operations: (0..operations.len() as u32).collect(),
                has_ready: false,
                has_unknown: false,
            }),
        };
        let channel = |peer| ((GRID, Peer::Rank(peer)), self.channel(rank, peer));
        RankState {
            doubts: Default::default(),
            threads: vec![ThreadWait {
                tid: pid,
                is_main: true,
                wait,
            }],
            record: Some(Record {
                world_size: self.mask() + 1,
                complete: true,
                quiet: Some(standstill(rank)),
                objects: self.memberships(rank).map(object).into(),
                operations,
                channels: self.neighbours(rank).map(channel).collect(),
                ..Record::default()
            }),
        }
    }

    /// All messages are short, so no send is pending.
    pub fn messages(self, rank: Rank) -> Vec<Message> {
        let (place, step) = (self.place(rank), self.step(rank));
        let message = |queue, from, tag, bytes| Message {
            queue,
            purpose: Purpose::PointToPoint,
            communicator: QUEUES_GRID,
            peer: Peer::Rank(from),
            tag: Tag::Value(tag),
            bytes: Some(bytes),
            matched: false,
            holds_sender: false,
        };
        if let Some(own) = self.memberships(rank).iter().find(|it| it.place == place) {
            // The partner in the round of recursive doubling that cannot finish.
            let bit = (rank.0 ^ self.odd.0).ilog2();
            return vec![Message {
                purpose: Purpose::Collective,
                communicator: own.ids[1],
                ..message(Queue::Receive, Rank(rank.0 ^ 1 << bit), -12, 8)
            }];
        }
        let of_neighbour = |peer| {
            let Flow { tag, bytes, .. } = self.flow(peer, rank);
            let is_wrong = Some(peer) == self.faulty_sender();
            let waits = is_wrong || self.step(peer) < step;
            let has_arrived = is_wrong || self.step(peer) > step;
            let sent_tag = tag + TAG_ERROR * i32::from(is_wrong);
            [
                waits.then(|| message(Queue::Receive, peer, tag, bytes)),
                has_arrived.then(|| message(Queue::Unexpected, peer, sent_tag, bytes)),
            ]
        };
        self.neighbours(rank)
            .flat_map(of_neighbour)
            .flatten()
            .collect()
    }

    /// Adds the communicators and the histories of one host's ranks.
    pub fn add_communicators(self, ranks: &RankSet, stacks: &mut Snapshot, queues: &mut Snapshot) {
        let mut pasts = BTreeMap::<_, RankSet>::new();
        for rank in ranks.iter() {
            for it in self.memberships(rank) {
                let past = (it.ids[0], it.place, it.collectives);
                pasts.entry(past).or_default().insert(rank);
                let communicator =
                    stacks
                        .objects
                        .entry(it.ids[0])
                        .or_insert_with(|| Communicator {
                            name: it.name.to_owned(),
                            size: it.size,
                            group: match it.stride {
                                1 => (it.first..it.first + it.size).into(),
                                _ => (0..it.size)
                                    .map(|at| Rank(it.first + at * it.stride))
                                    .collect(),
                            },
                            remote_group: None,
                        });
                (queues.communicators.entry(it.ids[1])).or_insert_with(|| communicator.clone());
            }
        }
        for ((object, place, length), ranks) in pasts {
            (stacks.histories).insert(history(object, &[(&[place], length)]), ranks);
        }
    }
}
