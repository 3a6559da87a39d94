//! System calls: the registers that they use, and the numbers that other processors lack.

use std::ops::RangeInclusive;

use nix::libc;

use super::RawRegisters;

/// The length of the instruction that makes a call.
pub(super) const INSTRUCTION_BYTES: u64 = 2;
/// `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`, which only the kernel and debuggers see.
const TO_BE_RESTARTED: RangeInclusive<i64> = -516..=-512;
const SYS_IO_PGETEVENTS: i64 = 333;

/// Further calls that the kernel resumes after a stop, unnoticed by the program.
pub(crate) const RESUMED: &[i64] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
/// Further calls that did nothing when they fail with EINTR.
pub(crate) const REPEATABLE: &[i64] = &[libc::SYS_epoll_wait, SYS_IO_PGETEVENTS];

/// A call's number and arguments.
pub type Syscall = (i64, [u64; 6]);

/// The call that a stopped thread is in, or is on its way out of.
pub(crate) fn current(all: &RawRegisters) -> Option<Syscall> {
    let number = all.orig_rax as i64;
    (number >= 0).then(|| (number, arguments(all)))
}

pub(super) fn arguments(all: &RawRegisters) -> [u64; 6] {
    [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]
}

pub(super) fn set_arguments(all: &mut RawRegisters, arguments: [u64; 6]) {
    [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
}

pub(crate) fn result(all: &RawRegisters) -> i64 {
    all.rax as i64
}

pub(crate) fn set_result(all: &mut RawRegisters, result: i64) {
    all.rax = result as u64;
}

/// A thread can be stopped again after the kernel has set it up to repeat its call. The call's number
/// is then where a count would be, but the thread is back before the instruction that `rcx` follows.
pub(crate) fn has_returned_count(all: &RawRegisters) -> bool {
    current(all).is_some() && result(all) > 0 && all.rip == all.rcx
}

/// `syscall` leaves the address behind it in rcx. To restart a call, the kernel steps back.
fn is_rewound(all: &RawRegisters) -> bool {
    all.rcx == all.rip.wrapping_add(INSTRUCTION_BYTES)
}

/// Whether a thread in a core slept in a call until the dump woke it.
pub(crate) fn was_asleep(all: &RawRegisters) -> bool {
    let result = result(all);
    let was_woken = result == -i64::from(libc::EINTR) || TO_BE_RESTARTED.contains(&result);
    is_rewound(all) || (all.rcx == all.rip && was_woken)
}

/// The call in which such a thread slept.
pub(crate) fn interrupted_by_dump(all: &RawRegisters) -> Option<Syscall> {
    let number = if is_rewound(all) {
        all.rax
    } else {
        all.orig_rax
    } as i64;
    (was_asleep(all) && number >= 0).then(|| (number, arguments(all)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::core_format;

    fn zeroed() -> RawRegisters {
        core_format::registers(&[0; 27 * 8]).unwrap()
    }

    #[test]
    fn a_call_that_is_about_to_be_repeated_has_returned_nothing() {
        let mut all = zeroed();
        (all.orig_rax, all.rax, all.rip, all.rcx) = (44, 44, 0x1002, 0x1002);
        assert!(has_returned_count(&all));
        all.rip -= 2;
        assert!(!has_returned_count(&all));
    }

    #[test]
    fn a_dumped_thread_slept_only_if_its_call_was_interrupted_or_rewound() {
        let mut all = zeroed();
        let number = |all: &RawRegisters| interrupted_by_dump(all).map(|(number, _)| number);
        (all.orig_rax, all.rax, all.rip, all.rcx) = (202, 0, 0x1002, 0x1002);
        assert_eq!(number(&all), None);
        set_result(&mut all, -512);
        assert_eq!(number(&all), Some(202));
        (all.orig_rax, all.rax, all.rip) = (u64::MAX, 7, 0x1000);
        assert_eq!(number(&all), Some(7));
    }
}
