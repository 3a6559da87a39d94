//! A sign that a rank has called MPI between two samples, where nothing counts its calls.
//!
//! A step may leave no trace in the program's frames: the ranks that wait are in the same barrier
//! as before, and the one that works is in the same loop. But only MPI's calls write to its data.

use std::time::{Duration, Instant};

use object::elf::{DT_STRSZ, DT_STRTAB};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_debuginfo::elf::Elf;
use whyhang_model::{CallKind, MIN_CPU_TIME, ModuleRole, MpiCall, Pid};
use whyhang_target::memory::Memory;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock;

const MAX_BYTES: u64 = 8 << 20;
/// Data that is never stable is written by a progress thread, or by a loop's local calls. It is
/// stable if it stays the same for this long, or while the rank has a turn on a processor.
const STABLE_TIME: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct MpiDataTracker {
    latest: Option<Reading>,
    was_stable: bool,
    /// It has changed after being stable, and not by a poll. That means nothing in a rank that
    /// waits in MPI.
    pub shows_call: bool,
}

/// The first one with this digest.
struct Reading {
    digest: u64,
    time: Instant,
    processor_time: Duration,
}

impl MpiDataTracker {
    pub fn note(&mut self, pid: Pid, space: &AddressSpace) {
        let (Some(digest), Some(processor_time)) = (digest(space), clock::processor_time(pid))
        else {
            return;
        };
        match self.latest.as_ref().filter(|known| known.digest == digest) {
            Some(known) => {
                self.was_stable |= known.time.elapsed() >= STABLE_TIME
                    || processor_time >= known.processor_time + MIN_CPU_TIME;
            }
            None => {
                self.shows_call |= self.was_stable && !may_poll(space);
                self.latest = Some(Reading {
                    digest,
                    time: Instant::now(),
                    processor_time,
                });
            }
        }
    }
}

/// None for a static MPI, whose data lies among the program's.
fn digest(space: &AddressSpace) -> Option<u64> {
    let files = space.maps.code().map(|(_, file)| file);
    let mut libraries =
        files.filter(|file| role::of(&file.path) == ModuleRole::Mpi && !is_recorder_file(file));
    let file =
        libraries.find(|file| space.binary(file).symbols().address("PMPI_Init").is_some())?;
    let elf = &space.binary(file).elf;
    let (bias, data) = (space.bias(file, elf)?, elf.writable()?);
    let length = (data.end - data.start).min(MAX_BYTES) as usize;
    let bytes = space.memory.bytes(bias.wrapping_add(data.start), length);
    (bytes.len() == length).then(|| xxh3_64(&bytes))
}

fn may_poll(space: &AddressSpace) -> bool {
    (space.maps.code()).any(|(_, file)| match role::of(&file.path) {
        ModuleRole::Mpi | ModuleRole::Runtime => false,
        ModuleRole::Interpreter => true,
        ModuleRole::Program | ModuleRole::Library => {
            imports_poll(&space.binary(file).elf).unwrap_or(true)
        }
    })
}

fn imports_poll(elf: &Elf) -> Option<bool> {
    let ((_, start), (_, length)) = (elf.dynamic(DT_STRTAB)?, elf.dynamic(DT_STRSZ)?);
    let strings = elf.bytes_at(start).get(..usize::try_from(length).ok()?)?;
    let mut calls = (strings.split(|&byte| byte == 0))
        .filter_map(|name| MpiCall::from_symbol(str::from_utf8(name).ok()?));
    Some(calls.any(|call| call.kind() == CallKind::Polling))
}
