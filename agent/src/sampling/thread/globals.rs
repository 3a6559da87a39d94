//! A digest of the program's global variables. Fortran keeps even its loop counters there.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_model::ModuleRole;
use whyhang_target::memory::{Memory, PAGE};
use xxhash_rust::xxh3::Xxh3;

/// Scalars gather at the ends of the data; of the arrays between, a few pages tell enough.
const PAGES_AT_EACH_END: u64 = 8;
const PAGES_BETWEEN: u64 = 16;
const MAX_BINARIES: usize = 8;

/// None if they cannot be read, or MPI is linked in and its busy counters lie among them.
pub fn digest(space: &AddressSpace, in_stacks: impl Iterator<Item = u64>) -> Option<u64> {
    let mut files: Vec<_> = in_stacks
        .filter_map(|at| space.maps.find(at)?.file.as_ref())
        .collect();
    files.sort_by_key(|file| file.inode);
    files.dedup();
    files.retain(|file| role::of(&file.path) == ModuleRole::Program);

    let mut digest = Xxh3::new();
    for file in files.into_iter().take(MAX_BINARIES) {
        let binary = space.binary(file);
        if binary.symbols().address("PMPI_Init").is_some() {
            return None;
        }
        let (bias, data) = (space.bias(file, &binary.elf)?, binary.elf.writable()?);
        let (start, length) = (bias.wrapping_add(data.start), data.end - data.start);
        let edge = (PAGES_AT_EACH_END * PAGE).min(length.div_ceil(2));
        let stride = (length - edge).saturating_sub(edge) / PAGES_BETWEEN;
        let between = (0..PAGES_BETWEEN).map(|step| (edge + step * stride, stride.min(PAGE)));
        for (offset, count) in [(0, edge), (length - edge, edge)]
            .into_iter()
            .chain(between)
        {
            let at = start.wrapping_add(offset);
            let bytes = space.memory.bytes(at, count as usize);
            // The memory of a rank that has just died has not changed; it is unknown.
            digest.update(Some(&bytes).filter(|bytes| bytes.len() as u64 == count)?);
        }
    }
    Some(digest.digest())
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::Arc;

    use whyhang_debuginfo::address_space::ProcessMemory;
    use whyhang_model::Pid;
    use whyhang_target::process::LiveMemory;

    use super::*;

    #[test]
    fn the_variables_of_a_dead_process_are_unknown_and_not_changed() {
        let own = Pid(std::process::id() as i32);
        let mut space = AddressSpace::read(own, &Arc::default()).unwrap();
        let here = || [Pid::clone as *const () as u64].into_iter();
        assert!(digest(&space, here()).is_some());
        let mut gone = Command::new("true").spawn().unwrap();
        gone.wait().unwrap();
        space.memory = ProcessMemory::Live(LiveMemory(Pid(gone.id() as i32)));
        assert_eq!(digest(&space, here()), None);
    }
}
