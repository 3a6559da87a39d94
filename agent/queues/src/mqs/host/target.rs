//! A rank as the queue host sees it: symbols and types from the agent, and memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use whyhang_debuginfo::cache::CachedLayouts;
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_debuginfo::elf::FileLocation;
use whyhang_model::ModuleId;
use whyhang_model::gap::QueueReason;
use whyhang_protocol::wire::{self, WireError};
use whyhang_target::memory::{Memory, gather_singly};
use whyhang_target::process::LiveMemory;

use crate::mqs::messages::AgentReply;
use crate::mqs::messages::HostMessage;
use crate::mqs::messages::ReadRequest;
use crate::verified_memory::VerifiedMemory;

/// The link to the agent, and what holds for all ranks of one MPI.
pub struct AgentLink {
    sender: RefCell<wire::Sender<UnixStream>>,
    receiver: RefCell<wire::Receiver<BufReader<UnixStream>>>,
    types: RefCell<HashMap<ModuleId, Rc<RefCell<TypeCache>>>>,
}

#[derive(Default)]
pub struct TypeCache {
    pub known: HashMap<String, Option<Rc<StructLayout>>>,
    /// Types that were compiled from the MPI's headers, once that has been tried.
    pub compiled: Option<Result<CachedLayouts, QueueReason>>,
}

impl AgentLink {
    pub fn new(socket: UnixStream) -> Result<Self, WireError> {
        Ok(Self {
            sender: wire::Sender::new(socket.try_clone()?)?.into(),
            receiver: wire::Receiver::new(BufReader::new(socket))?.into(),
            types: RefCell::default(),
        })
    }

    pub fn next_request(&self) -> Result<ReadRequest, WireError> {
        self.receiver.borrow_mut().receive()
    }

    pub fn tell(&self, question: &HostMessage) -> Result<(), WireError> {
        self.sender.borrow_mut().send(question)
    }

    fn ask(&self, question: &HostMessage) -> Option<AgentReply> {
        self.tell(question).ok()?;
        self.receiver.borrow_mut().receive().ok()
    }
}

pub struct RankMemory<'a> {
    agent: &'a AgentLink,
    direct: Option<LiveMemory>,
    /// Set once a direct read has worked; from then on, a failure is the address's fault.
    permitted: Cell<bool>,
}

impl Memory for RankMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.direct.map_or(0, |live| live.read(address, buffer));
        self.permitted.set(self.permitted.get() || count > 0);
        if self.permitted.get() {
            return count;
        }
        let Some(AgentReply::Memory(bytes)) = self
            .agent
            .ask(&HostMessage::Memory(address, buffer.len() as u32))
        else {
            return 0;
        };
        buffer
            .iter_mut()
            .zip(bytes)
            .map(|(to, from)| *to = from)
            .count()
    }

    fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> bool {
        match self.direct.filter(|_| self.permitted.get()) {
            Some(live) => live.gather(ranges, buffer),
            None => gather_singly(self, ranges, buffer),
        }
    }
}

pub struct TargetRank<'a> {
    pub agent: &'a AgentLink,
    pub request: ReadRequest,
    pub memory: VerifiedMemory<RankMemory<'a>>,
    pub types: Rc<RefCell<TypeCache>>,
    symbols: RefCell<BTreeMap<String, Option<u64>>>,
}

impl<'a> TargetRank<'a> {
    pub fn new(agent: &'a AgentLink, mut request: ReadRequest) -> Self {
        Self {
            agent,
            memory: VerifiedMemory::new(RankMemory {
                agent,
                direct: request.thread.map(LiveMemory),
                permitted: Cell::new(false),
            }),
            types: Rc::clone(agent.types.borrow_mut().entry(request.mpi).or_default()),
            symbols: std::mem::take(&mut request.symbols).into(),
            request,
        }
    }

    /// The ways to reach a path of the rank's from here.
    pub fn views(&self, path: &Path) -> Vec<PathBuf> {
        if path.is_relative() {
            let within = |thread| Path::new(&format!("/proc/{thread}/cwd")).join(path);
            return Vec::from_iter(self.request.thread.map(within));
        }
        let site = FileLocation {
            root: self.request.root.clone().map(PathBuf::from),
            ..FileLocation::default()
        };
        site.views(path).collect()
    }

    pub fn symbol(&self, name: &str) -> Option<u64> {
        let ask = || match self.agent.ask(&HostMessage::Symbol(name.to_owned()))? {
            AgentReply::Symbol(address) => address,
            _ => None,
        };
        *self
            .symbols
            .borrow_mut()
            .entry(name.to_owned())
            .or_insert_with(ask)
    }

    pub fn layout(&self, name: &str) -> Option<Rc<StructLayout>> {
        let TypeCache { known, compiled } = &mut *self.types.borrow_mut();
        if let Some(layout) = known.get(name) {
            return layout.clone();
        }
        let layout = match compiled {
            Some(Ok(compiled)) => compiled.layout(name),
            _ => match self.agent.ask(&HostMessage::Type(name.to_owned()))? {
                AgentReply::Type(layout) => layout,
                _ => None,
            },
        };
        known
            .entry(name.to_owned())
            .or_insert(layout.map(Rc::new))
            .clone()
    }

    /// Keeps the layouts that came from compiled headers for later calls.
    pub fn save_layouts(&self) {
        if let Some(Ok(compiled)) = &mut self.types.borrow_mut().compiled {
            compiled.save();
        }
    }

    pub fn offsets<const N: usize>(&self, name: &str, fields: [&str; N]) -> Option<[u64; N]> {
        let layout = self.layout(name)?;
        let found = fields
            .iter()
            .map(|&field| layout.offsets.get(field).copied());
        found.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.word(base.wrapping_add(offset))
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.memory
            .array(base.wrapping_add(offset))
            .map(i32::from_le_bytes)
    }

    pub fn short(&self, base: u64, offset: u64) -> Option<i16> {
        self.memory
            .array(base.wrapping_add(offset))
            .map(i16::from_le_bytes)
    }

    pub fn inconsistent(&self) -> QueueReason {
        let in_core = self.request.thread.is_none();
        QueueReason::Inconsistent { in_core }
    }
}
