//! Where an instruction leads, for stepping.

use gimli::{AArch64, Register};
use whyhang_target::arch::Registers;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use whyhang_target::arch::aarch64::signal_frame::SAVED_REGISTERS;
use whyhang_target::arch::aarch64::syscall::SVC;
use whyhang_target::memory::{Memory, PAGE};

use super::branches::Branch;
use super::exclusives::{self, Sequence};
use super::words;
use crate::arch::MAX_STUB_BYTES;
use crate::arch::control_flow::{ControlFlow, Passage, Wait};

const RT_SIGRETURN: u64 = 139;
/// How far from a thread its atomic sequence is looked for.
const REACH_BYTES: u64 = exclusives::MAX_INSTRUCTIONS as u64 * INSTRUCTION_BYTES;

fn word_at(code: &[u8], start: u64, address: u64) -> Option<u32> {
    words(code.get(usize::try_from(address.checked_sub(start)?).ok()?..)?).next()
}

pub fn control_flow(code: &[u8], address: u64) -> (ControlFlow, u64) {
    let next = address.wrapping_add(INSTRUCTION_BYTES);
    if let Some(sequence) = Sequence::at(address, |at| word_at(code, address, at)) {
        return match sequence.ends[..] {
            [end] => (ControlFlow::Next, end),
            [end, other] => (ControlFlow::Branch(other), end),
            _ => (ControlFlow::Unknown, next),
        };
    }
    let flow = match words(code).next().map(|word| Branch::of(word, address)) {
        Some(None) => ControlFlow::Next,
        Some(Some(Branch::Call(_) | Branch::IndirectCall(_))) => ControlFlow::Call,
        Some(Some(Branch::Return)) => ControlFlow::Return,
        Some(Some(Branch::Jump(to))) => ControlFlow::Jump(to),
        Some(Some(Branch::Conditional(to))) => ControlFlow::Branch(to),
        Some(Some(Branch::IndirectJump(_) | Branch::Trap)) | None => ControlFlow::Unknown,
    };
    (flow, next)
}

/// A veneer changes only x16 and x17, and jumps through one of them or straight on.
pub fn is_in_veneer(code: &[u8]) -> bool {
    const BTI_C: u32 = 0xd503_245f;
    let prepares = |word: u32| {
        word == BTI_C || (matches!(word & 31, 16 | 17) && Branch::of(word, 0).is_none())
    };
    let mut all = words(code).take(MAX_STUB_BYTES / 4);
    let last = all.find(|&word| !prepares(word));
    matches!(
        last.and_then(|word| Branch::of(word, 0)),
        Some(Branch::IndirectJump(16 | 17) | Branch::Jump(_))
    )
}

pub fn passage(
    registers: &Registers,
    memory: &impl Memory,
    without_signature: impl Fn(u64) -> u64,
) -> Passage {
    let (pc, next) = (
        registers.pc(),
        registers.pc().wrapping_add(INSTRUCTION_BYTES),
    );
    let first = Some(pc.saturating_sub(2 * REACH_BYTES));
    let first = first.filter(|&it| memory.array::<1>(it).is_some());
    let first = first.unwrap_or(pc & !(PAGE - 1));
    let code = memory.bytes(first, (pc - first + 2 * REACH_BYTES) as usize);
    let fetch = |address| word_at(&code, first, address);
    let distances = (0..REACH_BYTES).step_by(INSTRUCTION_BYTES as usize);
    let starts = distances.flat_map(|by| [pc.wrapping_sub(by), pc.wrapping_add(by)]);
    let mut sequences = starts.filter_map(|start| Sequence::at(start, fetch));
    if let Some(sequence) = sequences.find(|it| it.inside.contains(&pc)) {
        return Passage {
            start: pc,
            inside: sequence.inside,
            ends: sequence.ends,
            wait: sequence.spins.then_some(Wait::Spin),
            retry: (sequence.start != pc).then_some(sequence.start),
        };
    }
    let word = fetch(pc);
    let is_call = word == Some(u32::from_le_bytes(SVC));
    let through = |number: u32| {
        let value = registers.get(Register(number as u16));
        without_signature(value.filter(|_| number < 31).unwrap_or(0))
    };
    let ends = match word.and_then(|word| Some((word, Branch::of(word, pc)?))) {
        None if is_call && registers.get(AArch64::X8) == Some(RT_SIGRETURN) => {
            let saved_pc = SAVED_REGISTERS as u64 + 8 * u64::from(AArch64::PC.0);
            Vec::from_iter(memory.word(registers.sp().wrapping_add(saved_pc)))
        }
        None | Some((_, Branch::Trap)) => vec![next],
        Some((_, Branch::Jump(to) | Branch::Call(to))) => vec![to],
        // A breakpoint on the branch itself would keep it from ever being decided.
        Some((_, Branch::Conditional(to))) if to == pc => vec![next],
        Some((_, Branch::Conditional(to))) => vec![to, next],
        Some((_, Branch::IndirectJump(number))) => vec![through(number)],
        // The function may lie where no breakpoint can be written.
        Some((_, Branch::IndirectCall(number))) => vec![through(number), next],
        // Those that authenticate the address name no register.
        Some((word, Branch::Return)) => match word & 0xffff_fc1f {
            0xd65f_0000 => vec![through(word >> 5 & 31)],
            _ => vec![through(30)],
        },
    };
    Passage {
        start: pc,
        inside: vec![pc],
        ends,
        wait: is_call.then_some(Wait::SystemCall),
        retry: None,
    }
}

/// x8 has it until the function first calls another, or writes to it. So the thread must have come
/// straight from the function's start.
pub fn result_address(registers: &Registers, done: &[u8], rest: &[u8]) -> Option<u64> {
    let may_write = |word: u32| {
        let is_memory = word >> 25 & 5 == 4;
        let fields = if is_memory { &[0, 5, 10, 16][..] } else { &[0] };
        let is_call = word >> 24 == 0xd4 || Branch::of(word, 0).is_some();
        is_call || fields.iter().any(|low| word >> low & 31 == 8)
    };
    let end = done.len() as u64;
    let goes_back = |(word, at): (u32, u64)| match Branch::of(word, at) {
        Some(Branch::Jump(to) | Branch::Conditional(to)) => to <= end,
        Some(Branch::IndirectJump(_)) => end > 0,
        _ => false,
    };
    let is_kept =
        !words(done).any(may_write) && !words(rest).zip((end..).step_by(4)).any(goes_back);
    registers.get(AArch64::X8).filter(|_| is_kept)
}

#[cfg(test)]
mod tests {
    use whyhang_target::arch::Architecture;
    use whyhang_target::memory::Copies;

    use super::*;

    const LDAXR: u32 = 0x885f_fc20;
    const STLXR: u32 = 0x8803_fc22;
    const CMP: u32 = 0x6b04_001f;
    const RET: u32 = 0xd65f_03c0;

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn registers(pc: u64) -> Registers {
        let mut registers = Registers::unknown(Architecture::Aarch64).with_frame(pc, 0);
        registers.set(AArch64::X8, Some(98));
        registers.set(AArch64::X30, Some(0x002a_0000_0000_5000));
        registers
    }

    fn step(words: &[u32], offset: u64) -> Passage {
        let mut memory = Copies::default();
        memory.insert(0x1000, bytes(words));
        passage(&registers(0x1000 + offset), &memory, |it| it << 16 >> 16)
    }

    #[test]
    fn a_step_ends_wherever_its_instruction_may_lead() {
        for (word, ends) in [
            (CMP, &[0x1004][..]),
            (0x9400_0004, &[0x1010]),
            (0xb400_0040, &[0x1008, 0x1004]),
            (RET, &[0x5000]),
            // `retaa`, and `casp`.
            (0xd65f_0bff, &[0x5000]),
            (0x4860_fc82, &[0x1004]),
        ] {
            assert_eq!(step(&[word, STLXR], 0).ends, ends, "{word:x}");
        }
        assert_eq!(step(&[0xd400_0001], 0).wait, Some(Wait::SystemCall));
    }

    #[test]
    fn an_atomic_sequence_is_one_step_from_any_of_its_instructions() {
        let swap = [LDAXR, CMP, 0x5400_0061, STLXR, 0x35ff_ff83, RET];
        let (whole, rest) = (step(&swap, 0), step(&swap, 12));
        assert_eq!((&whole.ends, whole.retry), (&vec![0x1010, 0x1014], None));
        assert_eq!((&rest.ends, rest.retry), (&whole.ends, Some(0x1000)));
        assert_eq!((whole.inside.len(), whole.wait), (4, None));
        assert_eq!(step(&swap, 16).inside, [0x1010]);
        let flow = control_flow(&bytes(&swap), 0x1000);
        assert_eq!(flow, (ControlFlow::Branch(0x1014), 0x1010));

        // The store lies behind the way out, which begins with `clrex`.
        let apart = [LDAXR, CMP, 0x5400_0060, 0xd503_3f5f, RET, STLXR, RET];
        assert_eq!(step(&apart, 0).ends, [0x100c, 0x1018]);
        let lock = step(&[LDAXR, 0x35ff_ffe0, STLXR, RET], 0);
        assert_eq!((lock.ends, lock.wait), (vec![0x100c], Some(Wait::Spin)));
        assert_eq!(step(&[LDAXR, RET, STLXR], 0).ends, [0x1004]);
    }

    #[test]
    fn the_address_of_a_result_is_known_only_while_nothing_can_have_changed_it() {
        let known = |done: &[u32], rest: &[u32]| {
            result_address(&registers(0), &bytes(done), &bytes(rest)).is_some()
        };
        // `sub sp, sp, #48` and `mov x19, x8`.
        assert!(known(&[0xd100_c3ff, 0xaa08_03f3], &[RET]));
        // `mov x8, x19`, a call, and a loop back to the thread.
        assert!(!known(&[0xaa13_03e8], &[RET]));
        assert!(!known(&[0x9400_0004], &[RET]));
        assert!(!known(&[CMP], &[CMP, 0x17ff_ffff]));
    }
}
