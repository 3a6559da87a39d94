//! Breakpoint instructions in a GPU's code. They are written without the library, so that they can
//! be removed whatever has become of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use whyhang_model::Pid;

use crate::amd::library::dbgapi::BreakpointBytes;

pub struct Traps {
    memory: File,
    inserted: BTreeMap<u64, Trap>,
}

struct Trap {
    original: BreakpointBytes,
    instruction: BreakpointBytes,
}

impl Traps {
    pub fn new(pid: Pid) -> io::Result<Self> {
        let path = format!("/proc/{pid}/mem");
        Ok(Self {
            memory: File::options().read(true).write(true).open(path)?,
            inserted: BTreeMap::new(),
        })
    }

    pub fn word(&self, address: u64) -> Option<BreakpointBytes> {
        let mut word = BreakpointBytes::default();
        self.memory.read_exact_at(&mut word, address).ok()?;
        Some(word)
    }

    /// What a breakpoint at `address` has replaced.
    pub fn original(&self, address: u64) -> Option<BreakpointBytes> {
        Some(self.inserted.get(&address)?.original)
    }

    /// `code` is what the file has there. Other code may have no instruction at this address.
    pub fn insert(&mut self, address: u64, code: &[u8], instruction: BreakpointBytes) {
        if !self.inserted.contains_key(&address)
            && let Some(original) = self.word(address).filter(|word| code.starts_with(word))
            && self.memory.write_all_at(&instruction, address).is_ok()
        {
            self.inserted.insert(
                address,
                Trap {
                    original,
                    instruction,
                },
            );
        }
    }

    pub fn remove(&mut self, address: u64) {
        if let Some(trap) = self.inserted.remove(&address)
            && self.word(address) == Some(trap.instruction)
        {
            let _ = self.memory.write_all_at(&trap.original, address);
        }
    }

    pub fn remove_all(&mut self) {
        while let Some((&address, _)) = self.inserted.first_key_value() {
            self.remove(address);
        }
    }

    /// For code that has been unloaded: its memory is no longer ours to write.
    pub fn forget(&mut self, is_gone: impl Fn(u64) -> bool) {
        self.inserted.retain(|&address, _| !is_gone(address));
    }
}
