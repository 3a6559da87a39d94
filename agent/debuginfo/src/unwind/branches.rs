//! Where the calls and jumps of a process lead.

use whyhang_target::memory::Memory;

use crate::address_space::AddressSpace;
use crate::arch::{self, BranchTarget};

pub enum Call {
    To(u64),
    /// Through a register or a pointer that is gone.
    Indirect,
}

/// The call that ends at `return_address`, if the bytes before it are one.
pub fn call_before(space: &AddressSpace, return_address: u64) -> Option<Call> {
    let start = return_address.checked_sub(arch::MAX_CALL_BYTES as u64)?;
    let bytes = code_at(space, start)?;
    let target = arch::named_call(&bytes, return_address).and_then(|target| resolve(space, target));
    match target.filter(|&target| space.is_code(target)) {
        Some(target) => Some(Call::To(through_stubs(space, target))),
        None => arch::ends_in_indirect_call(&bytes).then_some(Call::Indirect),
    }
}

/// Whether the frame's call names its function, and does not go through a pointer.
pub fn calls_by_name(space: &AddressSpace, frame: &super::Frame) -> bool {
    matches!(call_before(space, frame.registers.pc()), Some(Call::To(_)))
}

/// Whether the instruction lies within a few bytes of the hint that marks a spin loop.
pub fn is_in_spin_loop(space: &AddressSpace, address: u64) -> bool {
    const REACH: usize = 24;
    let code = code_at::<{ 2 * REACH }>(space, address.saturating_sub(REACH as u64));
    code.is_some_and(|code| arch::has_spin_hint(&code))
}

/// The jumps out of `code`, which lies at `start`, as (address, target). Instructions are not
/// decoded in order, so the caller must discard targets that make no sense.
pub fn jumps(space: &AddressSpace, start: u64, code: &[u8]) -> Vec<(u64, u64)> {
    let own = start..start + code.len() as u64;
    let leaving = |(at, target)| {
        let target = resolve(space, target)?;
        let leaves = !own.contains(&target) && space.is_code(target);
        leaves.then(|| (at, through_stubs(space, target)))
    };
    arch::jumps(code, start).filter_map(leaving).collect()
}

fn resolve(space: &AddressSpace, target: BranchTarget) -> Option<u64> {
    match target {
        BranchTarget::Direct(address) => Some(address),
        BranchTarget::Slot(slot) => space.memory.word(slot),
    }
}

/// Follows a call into the procedure linkage table to the function that the loader bound there.
fn through_stubs(space: &AddressSpace, target: u64) -> u64 {
    let bound = || {
        let slot = arch::stub_slot(&code_at::<{ arch::STUB_BYTES }>(space, target)?, target)?;
        // Under -fno-plt, a real function may be nothing but such a jump.
        let is_function = space.place(target)?.function().is_some();
        (!is_function).then(|| space.memory.word(slot))?
    };
    bound().unwrap_or(target)
}

fn code_at<const N: usize>(space: &AddressSpace, address: u64) -> Option<[u8; N]> {
    let in_file = (space.place(address)).and_then(|place| place.code().first_chunk().copied());
    in_file.or_else(|| {
        space
            .is_code(address)
            .then(|| space.memory.array(address))?
    })
}
