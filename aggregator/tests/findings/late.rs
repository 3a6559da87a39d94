//! Describing ranks by the arguments of their calls, and by queues that list no sends.

use serde_json::Value;
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::gap::QueueReason;
use whyhang_model::*;

use crate::job::{self, Process, Source, WORLD, id_in_queues};

pub const LONG: u64 = 1 << 20;

#[derive(Clone)]
pub struct Late {
    process: Process,
    pub arguments: Vec<Arguments>,
    pub queues: Option<Vec<Message>>,
    pending_sends: Option<u32>,
    pub gap: Option<QueueReason>,
}

impl From<Process> for Late {
    fn from(process: Process) -> Self {
        Self {
            process,
            arguments: Vec::new(),
            queues: None,
            pending_sends: None,
            gap: None,
        }
    }
}

pub fn computing() -> Late {
    job::outside().into()
}

/// Inside a stripped library, with no frame that names the call.
pub fn in_unnamed_call() -> Late {
    job::outside()
        .through(&["app:main", "libmpi.so:progress"])
        .into()
}

pub fn call(name: &str) -> Late {
    let mut rank = Late::from(job::inside(name));
    let call = rank.process.call.clone().unwrap().call;
    rank.arguments.push(Arguments::new(call, true));
    rank
}

fn transfer(peer: u32, tag: i32, bytes: u64) -> Option<Transfer> {
    Some(Transfer {
        peer: RankArgument::World(Peer::Rank(Rank(peer))),
        tag: Some(Tag::Value(tag)),
        count: Some(bytes),
        bytes: Some(bytes),
    })
}

fn on_world(name: &str) -> Late {
    call(name).with_arguments(|it| it.communicator = CommunicatorArgument::World)
}

pub fn receive(from: u32, tag: i32) -> Late {
    on_world("Recv").with_arguments(|it| it.receive = transfer(from, tag, 8))
}

pub fn send(to: u32, tag: i32) -> Late {
    on_world("Send").with_arguments(|it| it.send = transfer(to, tag, LONG))
}

pub fn exchange((to, tag, bytes): (u32, i32, u64), (from, wanted): (u32, i32)) -> Late {
    on_world("Sendrecv").with_arguments(|it| {
        (it.send, it.receive) = (transfer(to, tag, bytes), transfer(from, wanted, bytes))
    })
}

pub fn collective(name: &str, root: Option<u32>) -> Late {
    let root = root.map(|root| RankArgument::World(Peer::Rank(Rank(root))));
    on_world(name).with_arguments(|it| it.root = root)
}

pub fn message(queue: Queue, peer: u32, tag: i32, bytes: Option<u64>) -> Message {
    Message {
        queue,
        purpose: Purpose::PointToPoint,
        communicator: id_in_queues(WORLD),
        peer: Peer::Rank(Rank(peer)),
        tag: Tag::Value(tag),
        bytes,
        matched: false,
        holds_sender: false,
    }
}

impl Late {
    pub fn with_arguments(mut self, change: impl FnOnce(&mut Arguments)) -> Self {
        change(&mut self.arguments[0]);
        self
    }

    pub fn on(self, id: CommunicatorId) -> Self {
        self.with_arguments(|it| it.communicator = CommunicatorArgument::Id(id_in_queues(id)))
    }

    pub fn calling(mut self, name: &str) -> Self {
        let other = call(name);
        self.process = other.process;
        self.with_arguments(|it| it.call = other.arguments[0].call.clone())
    }

    /// Its queues are read, and have the receive of its call.
    pub fn queued(mut self, pending_sends: Option<u32>) -> Self {
        let receive = self.arguments.first().and_then(|it| it.receive);
        let posted = receive.map(|it| match (it.peer, it.tag) {
            (RankArgument::World(Peer::Rank(from)), Some(Tag::Value(tag))) => {
                message(Queue::Receive, from.0, tag, it.bytes)
            }
            _ => panic!("its receive is not known"),
        });
        (self.queues, self.pending_sends) = (Some(Vec::from_iter(posted)), pending_sends);
        self
    }

    pub fn listing(mut self, message: Message) -> Self {
        self.queues.as_mut().unwrap().push(message);
        self
    }

    /// A long message has arrived, and its sender waits.
    pub fn holding(self, from: u32, tag: i32) -> Self {
        self.listing(Message {
            holds_sender: true,
            ..message(Queue::Unexpected, from, tag, Some(LONG))
        })
    }
}

fn snapshot(ranks: &[Late]) -> Snapshot {
    let processes = Vec::from_iter(ranks.iter().map(|rank| rank.process.clone()));
    let (mut snapshot, mut part) = (
        job::snapshot(Source::Stacks, &processes),
        SnapshotBuilder::default(),
    );
    for (late, rank) in ranks.iter().zip((0..).map(Rank)) {
        part.add_arguments(rank, late.arguments.clone());
        if let Some(queues) = &late.queues {
            part.add_messages(rank, queues.clone());
            part.add_unlisted_sends(rank, late.pending_sends);
        }
        if let Some(reason) = &late.gap {
            snapshot.add_gap(Gap::new(GapKind::Queues, reason.clone()), &rank.into());
        }
    }
    snapshot.merge(part.fold());
    let mut calls = snapshot.arguments.keys().flatten();
    if snapshot.messages.is_empty()
        && !calls.any(|it| matches!(it.communicator, CommunicatorArgument::Id(_)))
    {
        snapshot.communicators.clear();
    }
    assert!(snapshot.is_consistent());
    snapshot
}

#[track_caller]
pub fn expect_stall(ranks: &[Late], expected: &[(&str, &str)]) -> String {
    let snapshot = snapshot(ranks);
    assert_eq!(
        Report::new(&snapshot, Detail::Program).verdict(),
        Verdict::Stalled
    );
    job::expect_in(&snapshot, expected)
}

pub fn json(ranks: &[Late]) -> Value {
    serde_json::from_str(&Report::new(&snapshot(ranks), Detail::Program).json()).unwrap()
}

pub fn text(ranks: &[Late]) -> String {
    anstream::adapter::strip_str(&Report::new(&snapshot(ranks), Detail::Program).text()).to_string()
}

pub fn lines(all: &[&str]) -> Vec<String> {
    Vec::from_iter(all.iter().map(|line| line.to_string()))
}

/// Each as its rank, queue, peer and tag.
pub fn messages(ranks: &[Late]) -> Vec<String> {
    let line = |it: &Value| {
        ["rank", "queue", "peer", "tag"]
            .map(|key| it[key].to_string())
            .join(" ")
            .replace('"', "")
    };
    let mut all = Vec::from_iter(json(ranks)["messages"].as_array().unwrap().iter().map(line));
    all.sort();
    all
}

/// The ranks of each gap.
pub fn gaps(ranks: &[Late]) -> Vec<String> {
    let ranks_of = |gap: &Value| gap["ranks"].as_str().unwrap().to_owned();
    Vec::from_iter(json(ranks)["gaps"].as_array().unwrap().iter().map(ranks_of))
}
