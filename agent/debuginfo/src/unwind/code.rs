//! The little that unwinding reads from x86-64 machine code: calls, jumps and prologues.

use whyhang_target::memory::Memory;

use crate::address_space::AddressSpace;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub enum Call {
    To(u64),
    /// Through a register or a pointer that is gone.
    Indirect,
}

/// The call that ends at `return_address`, if the bytes before it are one.
pub fn call_before(space: &AddressSpace, return_address: u64) -> Option<Call> {
    const LONGEST: u64 = 7;
    let start = return_address.checked_sub(LONGEST)?;
    let bytes: [u8; LONGEST as usize] = code_at(space, start)?;
    let target = match bytes {
        [_, _, 0xe8, a, b, c, d] => Some(relative(return_address, [a, b, c, d])),
        [_, 0xff, 0x15, a, b, c, d] => space.memory.word(relative(return_address, [a, b, c, d])),
        _ => None,
    };
    if let Some(target) = target.filter(|&target| space.is_code(target)) {
        return Some(Call::To(through_stubs(space, target)));
    }
    let is_indirect_call = |length: usize| match bytes[bytes.len() - length..] {
        [0xff, mode, ref rest @ ..] if mode & 0x38 == 0x10 => {
            operand_length(mode, rest) == rest.len()
        }
        _ => false,
    };
    (2..=bytes.len())
        .any(is_indirect_call)
        .then_some(Call::Indirect)
}

/// Whether the frame's call names its function, and does not go through a pointer.
pub fn calls_by_name(space: &AddressSpace, frame: &super::Frame) -> bool {
    matches!(call_before(space, frame.registers.pc()), Some(Call::To(_)))
}

/// Whether the instruction lies within a few bytes of a `pause`, which only spin loops have.
pub fn is_in_spin_loop(space: &AddressSpace, address: u64) -> bool {
    const REACH: usize = 24;
    let code = code_at::<{ 2 * REACH }>(space, address.saturating_sub(REACH as u64));
    code.is_some_and(|code| code.windows(2).any(|pair| pair == [0xf3, 0x90]))
}

/// The jumps in `code`, which lies at `start`, as (address, target). Instructions are not decoded
/// in order, so the caller must discard targets that make no sense.
pub fn jumps(space: &AddressSpace, start: u64, code: &[u8]) -> Vec<(u64, u64)> {
    let own = start..start + code.len() as u64;
    let jump = |(index, at): (usize, u64)| {
        let target = match code[index..] {
            [0xeb, a, ..] => (at + 2).wrapping_add_signed((a as i8).into()),
            [0xe9, a, b, c, d, ..] => relative(at + 5, [a, b, c, d]),
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => relative(at + 6, [a, b, c, d]),
            [0xff, 0x25, a, b, c, d, ..] => space.memory.word(relative(at + 6, [a, b, c, d]))?,
            _ => return None,
        };
        let leaves = !own.contains(&target) && space.is_code(target);
        leaves.then(|| (at, through_stubs(space, target)))
    };
    own.clone().enumerate().filter_map(jump).collect()
}

/// How far below its frame pointer a function with the usual prologue keeps its stack pointer.
pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    // push rbp; mov rbp, rsp
    let mut code = code.strip_prefix(&[0x55, 0x48, 0x89, 0xe5])?;
    for pushed in (0..64).step_by(8) {
        code = match *code {
            [0x50..=0x57, ..] => &code[1..],
            [0x41, 0x50..=0x57, ..] => &code[2..],
            // sub rsp, n; and add rsp, -128, which is shorter than its twin.
            [0x48, 0x83, 0xec, n, ..] => return Some(pushed + u64::from(n)),
            [0x48, 0x83, 0xc4, 0x80, ..] => return Some(pushed + 128),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => {
                return Some(pushed + u64::from(u32::from_le_bytes([a, b, c, d])));
            }
            _ => return Some(pushed),
        };
    }
    None
}

/// Follows a call into the procedure linkage table to the function that the loader bound there.
fn through_stubs(space: &AddressSpace, target: u64) -> u64 {
    let bound = || {
        let bytes: [u8; 11] = code_at(space, target)?;
        let rest = bytes.strip_prefix(ENDBR64).unwrap_or(&bytes);
        let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
        let &[0xff, 0x25, a, b, c, d, ..] = rest else {
            return None;
        };
        // Under -fno-plt, a real function may be nothing but such a jump.
        let is_function = space.place(target)?.function().is_some();
        let end = target + (bytes.len() - rest.len()) as u64 + 6;
        (!is_function).then(|| space.memory.word(relative(end, [a, b, c, d])))?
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

fn relative(end: u64, displacement: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}

/// How many bytes follow a ModRM byte.
fn operand_length(mode: u8, rest: &[u8]) -> usize {
    let indexed = mode & 7 == 4;
    let base = if indexed { rest.first() } else { Some(&mode) };
    match mode >> 6 {
        0 if base.is_some_and(|base| base & 7 == 5) => usize::from(indexed) + 4,
        0 => usize::from(indexed),
        1 => usize::from(indexed) + 1,
        2 => usize::from(indexed) + 4,
        _ => 0,
    }
}
