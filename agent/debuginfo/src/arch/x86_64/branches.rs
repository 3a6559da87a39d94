//! Calls and jumps in machine code.

use iced_x86::{Decoder, FlowControl};

use super::ENDBR64;
use crate::arch::{BranchTarget, Flow, Instruction};

/// The longest call instruction, without prefixes.
pub const MAX_CALL_BYTES: usize = 7;
/// A stub of the procedure linkage table, up to the end of its jump.
pub const STUB_BYTES: usize = 11;

pub fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code, address, 0).decode();
    let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
    let flow = match instruction.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::ConditionalJump(target),
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        _ => Flow::Other,
    };
    (!instruction.is_invalid()).then_some(Instruction { next, flow })
}

pub fn named_call(bytes: &[u8; MAX_CALL_BYTES], end: u64) -> Option<BranchTarget> {
    match *bytes {
        [_, _, 0xe8, a, b, c, d] => Some(BranchTarget::Direct(relative(end, [a, b, c, d]))),
        [_, 0xff, 0x15, a, b, c, d] => Some(BranchTarget::Slot(relative(end, [a, b, c, d]))),
        _ => None,
    }
}

pub fn ends_in_indirect_call(bytes: &[u8; MAX_CALL_BYTES]) -> bool {
    (2..=bytes.len()).any(|length| match bytes[bytes.len() - length..] {
        [0xff, mode, ref rest @ ..] if mode & 0x38 == 0x10 => {
            operand_length(mode, rest) == rest.len()
        }
        _ => false,
    })
}

/// Every byte is tried as the start of one.
pub fn jumps(code: &[u8], start: u64) -> impl Iterator<Item = (u64, BranchTarget)> {
    use BranchTarget::{Direct, Slot};
    (0..code.len()).filter_map(move |index| {
        let at = start + index as u64;
        let target = match code[index..] {
            [0xeb, a, ..] => Direct((at + 2).wrapping_add_signed((a as i8).into())),
            [0xe9, a, b, c, d, ..] => Direct(relative(at + 5, [a, b, c, d])),
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => Direct(relative(at + 6, [a, b, c, d])),
            [0xff, 0x25, a, b, c, d, ..] => Slot(relative(at + 6, [a, b, c, d])),
            _ => return None,
        };
        Some((at, target))
    })
}

/// The address of the pointer through which the stub at `address` jumps, if it is a stub.
pub fn stub_slot(bytes: &[u8; STUB_BYTES], address: u64) -> Option<u64> {
    let rest = bytes.strip_prefix(ENDBR64).unwrap_or(bytes);
    // The `bnd` prefix.
    let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let &[0xff, 0x25, a, b, c, d, ..] = rest else {
        return None;
    };
    let end = address + (bytes.len() - rest.len()) as u64 + 6;
    Some(relative(end, [a, b, c, d]))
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

#[cfg(test)]
mod tests {
    use super::BranchTarget::{Direct, Slot};
    use super::*;

    /// `code`, after as many `nop`s as fit.
    fn ending_in(code: &[u8]) -> [u8; MAX_CALL_BYTES] {
        let mut bytes = [0x90; MAX_CALL_BYTES];
        bytes[MAX_CALL_BYTES - code.len()..].copy_from_slice(code);
        bytes
    }

    #[test]
    fn calls_are_recognised_from_their_end() {
        let named = |code| named_call(&ending_in(code), 0x1000);
        assert_eq!(named(&[0xe8, 0xf0, 0xff, 0xff, 0xff]), Some(Direct(0xff0)));
        assert_eq!(named(&[0xff, 0x15, 0x10, 0, 0, 0]), Some(Slot(0x1010)));
        assert_eq!(named(&[0xe9, 0x10, 0, 0, 0]), None);

        let is_indirect = |code| ends_in_indirect_call(&ending_in(code));
        assert!(is_indirect(&[0xff, 0xd0]), "call rax");
        assert!(is_indirect(&[0xff, 0x50, 8]), "call [rax + 8]");
        assert!(
            is_indirect(&[0xff, 0x94, 0x24, 0, 1, 0, 0]),
            "call [rsp + 256]"
        );
        assert!(!is_indirect(&[0xff, 0xe0]), "jmp rax");
        assert!(!is_indirect(&[0xff, 0xd0, 0x90]), "call rax; nop");
    }
}
