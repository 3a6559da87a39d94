//! Where the calls and jumps of a process lead.

use whyhang_target::memory::Memory;

use crate::address_space::AddressSpace;
use crate::arch::{BranchTarget, InstructionSet, MAX_STUB_BYTES, instruction_set};

pub enum Call {
    To(u64),
    /// Through a register or a pointer that is gone.
    Indirect,
}

/// The call that ends at `return_address`, if the bytes before it are one.
pub fn call_before(space: &AddressSpace, return_address: u64) -> Option<Call> {
    let set = instructions_at(space, return_address.checked_sub(1)?);
    // Code may begin at the very start of its mapping.
    let mapping = space.maps.find(return_address - 1)?;
    let start = mapping
        .start
        .max(return_address.saturating_sub(set.call_bytes() as u64));
    let bytes = code_at(space, start, (return_address - start) as usize)?;
    let target = (set.named_call(&bytes, return_address)).and_then(|it| resolve(space, it));
    match target.filter(|&target| space.is_code(target)) {
        Some(target) => Some(Call::To(through_stubs(space, target))),
        None => set.ends_in_indirect_call(&bytes).then_some(Call::Indirect),
    }
}

/// Whether the frame's call names its function, and does not go through a pointer.
pub fn calls_by_name(space: &AddressSpace, frame: &super::Frame) -> bool {
    matches!(call_before(space, frame.registers.pc()), Some(Call::To(_)))
}

/// Whether the instruction lies within a few bytes of the hint that marks a spin loop.
pub fn is_in_spin_loop(space: &AddressSpace, address: u64) -> bool {
    const REACH: usize = 24;
    let start = address.saturating_sub(REACH as u64);
    let code = code_at(space, start, 2 * REACH);
    code.is_some_and(|code| instructions_at(space, address).has_spin_hint(&code, start))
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
    let all = instructions_at(space, start).jumps(code, start);
    all.into_iter().filter_map(leaving).collect()
}

fn resolve(space: &AddressSpace, target: BranchTarget) -> Option<u64> {
    match target {
        BranchTarget::Direct(address) => Some(address),
        BranchTarget::Slot(slot) => space.memory.word(slot),
    }
}

/// Follows a call through a veneer and the procedure linkage table, to the function that the
/// loader bound there.
fn through_stubs(space: &AddressSpace, target: u64) -> u64 {
    let follow = |at: u64| {
        let place = space.place(at)?;
        let code = &place.code()[..place.code().len().min(MAX_STUB_BYTES)];
        let next = instruction_set(place.binary.elf.architecture()).stub_target(code, at)?;
        // Under -fno-plt, a real function may be nothing but such a jump.
        let is_function = matches!(next, BranchTarget::Slot(_)) && place.function().is_some();
        (!is_function).then(|| Some((next, resolve(space, next)?)))?
    };
    match follow(target) {
        Some((BranchTarget::Direct(_), next)) => follow(next).map_or(next, |(_, bound)| bound),
        Some((BranchTarget::Slot(_), bound)) => bound,
        None => target,
    }
}

fn instructions_at(space: &AddressSpace, address: u64) -> &'static dyn InstructionSet {
    // In a process that is gone, this host's recorder stands for the MPI library.
    let place = space.live_thread().is_none().then(|| space.place(address));
    let own = place
        .flatten()
        .filter(|it| !it.binary.elf.bytes().is_empty());
    instruction_set(own.map_or(space.architecture(), |it| it.binary.elf.architecture()))
}

fn code_at(space: &AddressSpace, address: u64, length: usize) -> Option<Vec<u8>> {
    let in_file = (space.place(address)).and_then(|it| Some(it.code().get(..length)?.to_vec()));
    let in_memory = || {
        space
            .is_code(address)
            .then(|| space.memory.bytes(address, length))
    };
    in_file
        .or_else(in_memory)
        .filter(|code| code.len() == length)
}
