//! Small jobs that are described rank by rank.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde_json::Value;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

pub const WORLD: CommunicatorId = CommunicatorId(1);
pub const COPY: CommunicatorId = CommunicatorId(2);
const HISTORY: usize = 16;

const MODULES: [(&str, ModuleRole); 5] = [
    ("app", ModuleRole::Program),
    ("libsum.so", ModuleRole::Program),
    ("app.py", ModuleRole::Program),
    ("MPI.so", ModuleRole::Interpreter),
    ("libmpi.so", ModuleRole::Mpi),
];

/// What the recorder and the queues both know of one rank.
#[derive(Clone)]
pub struct Process {
    /// Each is `module:function`.
    callers: Vec<String>,
    pub call: Option<ActiveCall>,
    pub record: Record,
    pub queues: Vec<Message>,
    pub state: ThreadState,
    pub has_helper: bool,
    /// Its main thread holds the GIL, and its helper waits for that.
    pub keeps_gil: bool,
    /// What was read of this rank, if that differs from the rest of its job.
    pub source: Option<Source>,
}

fn mpi(name: &str) -> MpiCall {
    MpiCall::from_symbol(&format!("MPI_{name}")).unwrap()
}

pub fn outside() -> Process {
    let duration = Duration::from_secs(2);
    Process {
        callers: vec!["app:main".to_owned()],
        call: None,
        record: Record {
            complete: true,
            quiet: Some(Standstill {
                duration,
                processor_time: duration,
                did_io: false,
            }),
            objects: [WORLD, COPY].map(|id| (id, ObjectState::default())).into(),
            ..Record::default()
        },
        queues: Vec::new(),
        state: ThreadState::Running,
        has_helper: false,
        keeps_gil: false,
        source: None,
    }
}

pub fn inside(name: &str) -> Process {
    let call = ActiveCall {
        call: mpi(name),
        any: false,
        polls: mpi(name).kind() == CallKind::Polling,
        operations: Vec::new(),
        has_ready: false,
        has_unknown: false,
    };
    Process {
        call: Some(call),
        ..outside()
    }
}

/// In a collective that follows the `earlier` ones on its communicator.
pub fn collecting(object: CommunicatorId, earlier: &[&str], name: &str) -> Process {
    let process = inside(name).after(object, earlier).after(object, &[name]);
    let number = earlier.len() as u64 + 1;
    let kind = OperationKind::Collective { number };
    let message = (Queue::Receive, Purpose::Collective);
    process.awaits(kind, message, object, Peer::Any, 0)
}

impl Process {
    pub fn through(mut self, callers: &[&str]) -> Self {
        self.callers = Vec::from_iter(callers.iter().map(|it| it.to_string()));
        self
    }

    pub fn pickling(self, method: &str) -> Self {
        self.through(&["app.py:<module>", &format!("MPI.so:mpi4py.{method}")])
    }

    pub fn after(mut self, object: CommunicatorId, calls: &[&str]) -> Self {
        let state = self.record.objects.get_mut(&object).unwrap();
        state.collectives += calls.len() as u64;
        state.history.extend(calls.iter().map(|name| Collective {
            call: mpi(name),
            root: None,
            site: None,
        }));
        (state.history).drain(..state.history.len().saturating_sub(HISTORY));
        self
    }

    /// A send that has returned.
    pub fn sent(mut self, object: CommunicatorId, to: u32) -> Self {
        let channel = self.record.channels.entry((object, Peer::Rank(Rank(to))));
        channel.or_default().sent.entry(0).or_default().count += 1;
        self
    }

    pub fn sends(self, to: u32, bytes: u64) -> Self {
        let kind = OperationKind::Send {
            synchronous: false,
            number: 1,
        };
        let (message, peer) = ((Queue::Send, Purpose::PointToPoint), Peer::Rank(Rank(to)));
        (self.sent(WORLD, to)).awaits(kind, message, WORLD, peer, bytes)
    }

    pub fn receives(self, object: CommunicatorId, from: impl Into<Option<u32>>) -> Self {
        let kind = OperationKind::Receive {
            deferrable: false,
            order: self.record.operations.len() as u64,
        };
        let from = from.into().map_or(Peer::Any, |from| Peer::Rank(Rank(from)));
        let message = (Queue::Receive, Purpose::PointToPoint);
        self.awaits(kind, message, object, from, 8)
    }

    /// The call does not wait for its latest operation after all.
    pub fn for_later(mut self) -> Self {
        self.call.as_mut().unwrap().operations.pop();
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn known_from(self, source: Source) -> Self {
        self.with(|process| process.source = Some(source))
    }

    pub fn stopped(self) -> Self {
        self.with(|process| process.state = ThreadState::Stopped)
    }

    fn awaits(
        mut self,
        kind: OperationKind,
        (queue, purpose): (Queue, Purpose),
        object: CommunicatorId,
        peer: Peer,
        bytes: u64,
    ) -> Self {
        let (tag, index) = (Tag::Value(0), self.record.operations.len() as u32);
        self.call.as_mut().unwrap().operations.push(index);
        self.record.operations.push(Operation {
            kind,
            object,
            peer,
            tag,
            bytes,
            site: None,
        });
        self.queues.push(Message {
            queue,
            purpose,
            communicator: id_in_queues(object),
            peer,
            tag,
            bytes: Some(bytes),
            matched: false,
            holds_sender: false,
        });
        self
    }

    fn threads(&self, symbols: &mut Symbols) -> Vec<Thread> {
        let call = (self.call.iter()).map(|it| format!("libmpi.so:P{}", it.call.name()));
        let frames = self.callers.iter().cloned().chain(call);
        let python = |gil| {
            self.keeps_gil.then(|| Python {
                gil: Some(gil),
                ..Python::default()
            })
        };
        let main = Thread {
            is_main: true,
            frames: frames.map(|name| frame(&name, symbols)).collect(),
            state: self.state.clone(),
            motion: match &self.call {
                Some(call) if call.polls => Motion::Polling,
                Some(_) => Motion::Waiting,
                None => Motion::Still,
            },
            python: python(Gil::Held),
        };
        let helper = self.has_helper.then(|| Thread {
            is_main: false,
            frames: vec![frame("app:helper", symbols)],
            state: ThreadState::Sleeping,
            motion: Motion::Still,
            python: python(Gil::Awaited),
        });
        [main].into_iter().chain(helper).collect()
    }

    fn rank_state(&self, world_size: u32) -> RankState {
        let main = self.call.clone().map_or(Wait::Nothing, Wait::Mpi);
        let waits = [main]
            .into_iter()
            .chain(self.has_helper.then_some(Wait::Nothing));
        let threads = waits.zip(1..).map(|(wait, tid)| ThreadWait {
            tid: Pid(tid),
            is_main: tid == 1,
            wait,
        });
        RankState {
            threads: threads.collect(),
            record: Some(Record {
                world_size,
                thread_multiple: self.has_helper,
                ..self.record.clone()
            }),
            doubts: Default::default(),
        }
    }
}

fn frame(name: &str, symbols: &mut Symbols) -> Frame {
    let (file, function) = name.split_once(':').unwrap();
    let index = MODULES.iter().position(|it| it.0 == file).unwrap();
    let mut hasher = DefaultHasher::new();
    function.hash(&mut hasher);
    let address = CodeAddress {
        module: ModuleId(1 + index as u64),
        offset: hasher.finish(),
    };
    let module = Module {
        path: file.to_owned(),
        build_id: Vec::new(),
        role: MODULES[index].1,
    };
    symbols.modules.insert(address.module, module);
    let location = symbols.locations.entry(address).or_default();
    location.outer.function = Some(function.to_owned());
    let trust = match file.ends_with(".py") {
        true => Trust::Python,
        false => Trust::Cfi,
    };
    Frame { address, trust }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Records,
    Queues,
    RecordsAndQueues,
    Stacks,
}

/// The queues and the recorder number communicators differently.
pub fn id_in_queues(id: CommunicatorId) -> CommunicatorId {
    CommunicatorId(!id.0)
}

pub fn snapshot(source: Source, processes: &[Process]) -> Snapshot {
    let (size, mut host) = (processes.len() as u32, SnapshotBuilder::default());
    let objects = [(WORLD, Communicator::WORLD), (COPY, "copy")].map(|(id, name)| {
        let communicator = Communicator {
            name: name.to_owned(),
            size,
            group: RankSet::from(0..size),
            remote_group: None,
        };
        (id, communicator)
    });
    for (process, rank) in processes.iter().zip((0..).map(Rank)) {
        for thread in process.threads(&mut host.part.symbols) {
            (host.part.threads.entry((thread, 1)).or_default()).insert(rank);
        }
        let source = process.source.unwrap_or(source);
        if matches!(source, Source::Records | Source::RecordsAndQueues) {
            host.add_state(rank, process.rank_state(size), objects.clone().into());
        }
        if matches!(source, Source::Queues | Source::RecordsAndQueues) {
            host.add_messages(rank, process.queues.clone());
        }
    }
    let mut snapshot = host.fold();
    (snapshot.size, snapshot.sampling.samples) = (size, 3);
    snapshot.communicators = objects.map(|(id, it)| (id_in_queues(id), it)).into();
    assert!(snapshot.is_consistent());
    snapshot
}

/// Asserts the kind and the culprits of each finding, and gives the words of the first.
#[track_caller]
pub fn expect(source: Source, processes: &[Process], expected: &[(&str, &str)]) -> String {
    expect_in(&snapshot(source, processes), expected)
}

#[track_caller]
pub fn expect_in(snapshot: &Snapshot, expected: &[(&str, &str)]) -> String {
    let report = Report::new(snapshot, Detail::Program);
    let json: Value = serde_json::from_str(&report.json()).unwrap();
    let findings = json["findings"].as_array().unwrap().iter();
    let found = findings.map(|it| {
        (
            it["kind"].as_str().unwrap(),
            it["culprits"].as_str().unwrap(),
        )
    });
    let text = report.text();
    assert_eq!(Vec::from_iter(found), expected, "{text}");
    let words =
        ["summary", "evidence", "next_step"].map(|key| json["findings"][0][key].to_string());
    words.join(" ")
}
