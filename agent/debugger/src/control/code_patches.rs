//! The breakpoint instructions in one process's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::Pid;
use whyhang_recorder_abi::arch::{BREAKPOINT_INSTRUCTION, CodeUnit};
use whyhang_target::arch::debugging;
use whyhang_target::memory::Memory;

use super::guard::{self, GuardMessage};
use super::trap_handler::TrapHandler;

pub struct CodePatches {
    /// Unlike `process_vm_writev`, it writes to code too.
    memory: Rc<File>,
    originals: BTreeMap<u64, CodeUnit>,
    tid: Pid,
    /// What the guard knows. Most breakpoints come and go with every step.
    guarded: BTreeSet<GuardMessage>,
    pub handler: Option<TrapHandler>,
}

impl CodePatches {
    pub fn new(tid: Pid) -> io::Result<Self> {
        Ok(Self {
            memory: Rc::new(open(tid)?),
            originals: BTreeMap::new(),
            tid,
            guarded: BTreeSet::new(),
            handler: None,
        })
    }

    pub fn find_handler(&mut self, space: &AddressSpace) {
        if self.handler.is_none()
            && let Some(mut handler) = TrapHandler::find(space, &self.memory)
        {
            handler.set_debugged(true);
            (self.originals.iter()).for_each(|(&at, &original)| handler.add(at, original));
            self.handler = Some(handler);
        }
    }

    pub fn has(&self, address: u64) -> bool {
        self.originals.contains_key(&address)
    }

    /// Afterwards, just these addresses have one.
    pub fn set_breakpoints(&mut self, wanted: &BTreeSet<u64>) {
        for (address, original) in self.originals.extract_if(.., |at, _| !wanted.contains(at)) {
            restore(&self.memory, address, original);
            self.handler.iter_mut().for_each(|it| it.remove(address));
        }
        for &address in wanted {
            let is_new = !self.has(address);
            let Some(original) = is_new.then(|| read(&self.memory, address)).flatten() else {
                continue;
            };
            self.tell_guard(GuardMessage::Patched(address, original));
            (self.handler.iter_mut()).for_each(|it| it.add(address, original));
            match self.write(address, &BREAKPOINT_INSTRUCTION.to_le_bytes()) {
                Ok(()) => self.adopt(address, original),
                Err(_) => self.handler.iter_mut().for_each(|it| it.remove(address)),
            }
        }
    }

    pub fn adopt(&mut self, address: u64, original: CodeUnit) {
        self.originals.insert(address, original);
    }

    /// Unlike `remove_all`, it does not forget them.
    pub fn restore_all(&self) {
        (self.originals.iter()).for_each(|(&at, &original)| restore(&self.memory, at, original));
    }

    pub fn tell_guard(&mut self, message: GuardMessage) {
        // The guard stops the threads of a watched rank.
        if let (GuardMessage::Watched, Some(handler)) = (message, &self.handler) {
            self.tell_guard(GuardMessage::TrapTable(handler.table));
        }
        if self.guarded.insert(message) {
            guard::tell(self.tid, message);
        }
    }

    /// For a rank that has nothing of ours left.
    pub fn tell_guard_clean(&mut self) {
        if !std::mem::take(&mut self.guarded).is_empty() {
            guard::tell(self.tid, GuardMessage::Clean);
        }
    }

    pub fn remove_all(&mut self) {
        self.set_breakpoints(&BTreeSet::new());
    }

    /// For a library that was unloaded: what lies there now is not ours to write.
    pub fn forget(&mut self, is_gone: impl Fn(u64) -> bool) {
        for (address, _) in self.originals.extract_if(.., |&at, _| is_gone(at)) {
            self.handler.iter_mut().for_each(|it| it.remove(address));
        }
        self.guarded.retain(|&message| match message {
            GuardMessage::Patched(address, _) if is_gone(address) => {
                // To put a breakpoint in the place of a breakpoint changes nothing.
                guard::tell(
                    self.tid,
                    GuardMessage::Patched(address, BREAKPOINT_INSTRUCTION),
                );
                false
            }
            _ => true,
        });
    }

    /// A child of `fork` has a copy of them all, and nobody to catch its traps.
    pub fn remove_from(&self, child: Pid) {
        if self
            .handler
            .as_ref()
            .is_some_and(|it| it.has_unmasked_invalid)
        {
            debugging::set_invalid_trap(child, false);
        }
        if let Ok(memory) = open(child) {
            (self.originals.iter()).for_each(|(&at, &original)| restore(&memory, at, original));
        }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }
}

/// The process's memory as it is without them.
impl Memory for CodePatches {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.memory.read_at(buffer, address).unwrap_or(0);
        for (&at, original) in (self.originals).range(address..address.saturating_add(count as u64))
        {
            let there = buffer[(at - address) as usize..count].iter_mut();
            (there.zip(original.to_le_bytes())).for_each(|(byte, own)| *byte = own);
        }
        count
    }
}

fn open(tid: Pid) -> io::Result<File> {
    (File::options().read(true).write(true)).open(format!("/proc/{tid}/mem"))
}

fn read(memory: &File, address: u64) -> Option<CodeUnit> {
    let mut bytes = [0; size_of::<CodeUnit>()];
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(CodeUnit::from_le_bytes(bytes))
}

/// It fails only where the memory is gone.
fn restore(memory: &File, address: u64, original: CodeUnit) {
    if read(memory, address) == Some(BREAKPOINT_INSTRUCTION) {
        let _ = memory.write_all_at(&original.to_le_bytes(), address);
    }
}
