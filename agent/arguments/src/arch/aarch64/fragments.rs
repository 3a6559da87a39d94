//! With `-Oz`, Clang moves instructions that several functions share into a fragment, which they
//! call. That works on its caller's registers and frame, against the calling convention.

use whyhang_branches::machine_code::aarch64::{Access, Writes};
use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::arch::aarch64::{decode, words};
use yaxpeax_arm::armv8::a64::Operand;

use super::{AAPCS64, FRAME_POINTER, STACK_POINTER};

/// Of a longer run of instructions without a frame or a branch, the worst is assumed.
const MAX_INSTRUCTIONS: usize = 512;
/// `str x30, [sp, #-16]!` and `ldr x30, [sp], #16`, around a fragment that makes calls.
const KEEPING_LINK: [u32; 2] = [0xf81f_0ffe, 0xf841_07fe];

#[derive(Default, Debug, PartialEq)]
pub struct Effects {
    /// A bit for each register that it changes and that a function would preserve.
    pub registers: u64,
    /// It writes to the frame, or takes an address in it.
    pub reaches_frame: bool,
}

/// What the callee that begins with `code` does beyond the convention. A fragment has no branch
/// before its end, and no frame of its own.
pub fn effects(code: &[u8]) -> Effects {
    let mut effects = Effects::default();
    for word in words(code).take(MAX_INSTRUCTIONS) {
        match Branch::of(word, 0) {
            Some(Branch::Conditional(_)) => return Effects::default(),
            Some(Branch::Call(_) | Branch::IndirectCall(_)) => continue,
            Some(_) => return effects,
            None if KEEPING_LINK.contains(&word) => continue,
            None => {}
        }
        let writes = Writes::of(word);
        if writes.has_general(STACK_POINTER.0.into()) {
            return Effects::default();
        }
        let written = u64::from(writes.vectors) << 32 | u64::from(writes.general);
        effects.registers |= written & !AAPCS64.caller_saved;
        effects.reaches_frame |= reaches_frame(word);
    }
    Effects {
        registers: !AAPCS64.caller_saved & !(1 << STACK_POINTER.0),
        reaches_frame: true,
    }
}

fn reaches_frame(word: u32) -> bool {
    let is_pointer = |number: u16| [FRAME_POINTER.0, STACK_POINTER.0].contains(&(number as u8));
    decode(word).is_some_and(|it| {
        let is_load = Access::of(&it).is_some_and(|access| access.is_load);
        it.operands.iter().any(|&operand| match operand {
            Operand::RegisterOrSP(_, number) => is_pointer(number),
            Operand::RegPreIndex(base, ..) | Operand::RegRegOffset(base, ..) => {
                is_pointer(base) && !is_load
            }
            _ => false,
        })
    })
}
