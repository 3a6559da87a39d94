//! Naming mpi4py's methods in a stripped build, from the tables by which Python finds them.
//!
//! Each entry is a `PyMethodDef`, which begins with pointers to the name and to the function.

use std::ffi::CStr;

use object::LittleEndian as Le;
use whyhang_model::MPI4PY_METHOD;

use crate::arch::instruction_set;
use crate::binary::{Binary, role};
use crate::elf::Elf;

const MAX_NAME_BYTES: usize = 64;

/// `mpi4py.allreduce`, if the instruction is in the function that Python calls for a method.
pub fn method(binary: &Binary, offset: u64) -> Option<String> {
    // Only mpi4py is shown in another role than it is unwound in.
    (role::shown(&binary.module).role != binary.module.role).then_some(())?;
    let elf = &binary.elf;
    let start = binary.unwind_rule(offset)?.function.start;
    let (slot, _) = pointers(elf).find(|&(_, target)| target == start)?;
    let (_, name) = pointers(elf).find(|&(at, _)| at == slot.wrapping_sub(8))?;
    let bytes = elf.bytes_at(name);
    let name = CStr::from_bytes_until_nul(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).ok()?;
    let is_identifier = |name: &&str| {
        name.len() > 1 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    };
    let name = name.to_str().ok().filter(is_identifier)?;
    Some(format!("{MPI4PY_METHOD}{name}"))
}

/// The link-time places and targets of the pointers in the file's data.
fn pointers(elf: &Elf) -> impl Iterator<Item = (u64, u64)> {
    let words = |section| elf.section_bytes(section).unwrap_or_default().as_chunks().0;
    let relocations = words(".rela.dyn").as_chunks().0.iter();
    let wanted = instruction_set(elf.architecture()).relative_relocation();
    let relative = relocations.filter_map(move |entry: &[_; 3]| {
        let [at, kind, target] = entry.map(u64::from_le_bytes);
        (kind == u64::from(wanted)).then_some((at, target))
    });
    // Packed relocations leave the target in its place.
    let data = elf.section(".data").map_or(0, |data| data.sh_addr.get(Le));
    let in_place = (words(".data").iter().zip(0..))
        .map(move |(&word, index)| (data.wrapping_add(8 * index), u64::from_le_bytes(word)));
    relative.chain(in_place)
}
