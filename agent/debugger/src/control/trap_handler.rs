//! The recorder's handler for SIGTRAP, which lets a rank outlive a killed agent.
//!
//! Whatever could leave a trap or a changed signal mask behind is written to the handler's table
//! before it is done.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_model::Pid;
use whyhang_recorder_abi::arch::CodeUnit;
use whyhang_recorder_abi::trap_table::{self, Breakpoint, MAX_BREAKPOINTS, TrapTable};
use whyhang_target::memory::Memory;
use whyhang_target::process::namespaces::inner_id;
use whyhang_target::process::{LiveMemory, tracee};

pub struct TrapHandler {
    memory: Rc<File>,
    pub table: u64,
    /// The index of each breakpoint's entry.
    entries: BTreeMap<u64, usize>,
    unused: Vec<usize>,
    /// Whether invalid operations have ever been made to trap. Any thread may have that since.
    pub has_unmasked_invalid: bool,
}

impl TrapHandler {
    /// None unless `debug` has started the rank, with the recorder.
    pub fn find(space: &AddressSpace, memory: &Rc<File>) -> Option<Self> {
        space.maps.code().find(|(_, file)| is_recorder_file(file))?;
        let table = space.scope(is_recorder_file).symbol(trap_table::SYMBOL)?;
        (space.memory.word(table)? == trap_table::MAGIC).then(|| Self {
            memory: Rc::clone(memory),
            table,
            entries: BTreeMap::new(),
            unused: Vec::new(),
            has_unmasked_invalid: (space.memory)
                .word(table.wrapping_add(offset_of!(TrapTable, has_unmasked_invalid) as u64))
                .is_some_and(|it| it != 0),
        })
    }

    /// It fails only where the memory is gone.
    fn write(&self, offset: usize, words: &[u64]) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let _ = (self.memory).write_all_at(&bytes, self.table.wrapping_add(offset as u64));
    }

    pub fn set_debugged(&self, is_debugged: bool) {
        self.write(offset_of!(TrapTable, is_debugged), &[is_debugged.into()]);
    }

    pub fn note_unmasking(&mut self) {
        if !std::mem::replace(&mut self.has_unmasked_invalid, true) {
            self.write(offset_of!(TrapTable, has_unmasked_invalid), &[1]);
        }
    }

    /// Whether it passes other traps on to a handler of the program's.
    pub fn program_handles(&self) -> bool {
        let (mut word, offset) = ([0; 8], offset_of!(TrapTable, program_handles));
        let _ = (self.memory).read_exact_at(&mut word, self.table.wrapping_add(offset as u64));
        word != [0; 8]
    }

    pub fn note_mask(&self, tid: Pid, lent: u64, own: u64) {
        self.write(
            offset_of!(TrapTable, masked),
            &[inner_id(tid).0 as u64, lent, own],
        );
    }

    /// Those for which there is no room are left to the guard.
    pub fn add(&mut self, address: u64, original: CodeUnit) {
        let index = self.unused.pop().unwrap_or(self.entries.len());
        if index < MAX_BREAKPOINTS {
            self.entries.insert(address, index);
            self.set_entry(index, Breakpoint::new(address, original));
        }
    }

    pub fn remove(&mut self, address: u64) {
        if let Some(index) = self.entries.remove(&address) {
            self.unused.push(index);
            self.set_entry(index, Breakpoint::NONE);
        }
    }

    fn set_entry(&self, index: usize, entry: Breakpoint) {
        let offset = offset_of!(TrapTable, breakpoints) + size_of::<Breakpoint>() * index;
        self.write(offset, &entry.words());
    }
}

/// Gives a stopped thread its own signal mask back, if it still has that of a step.
pub fn restore_mask(tid: Pid, table: u64) {
    let start = table.wrapping_add(offset_of!(TrapTable, masked) as u64);
    let words = [0, 8, 16].map(|offset| LiveMemory(tid).word(start.wrapping_add(offset)));
    if let [Some(thread), Some(temporary), Some(own)] = words
        && thread == inner_id(tid).0 as u64
    {
        tracee::change_mask(tid, |mask| if mask == temporary { own } else { mask });
    }
}
