//! A thread's registers in a core file.

use std::ops::RangeInclusive;

use nix::libc;

use super::SYSCALL_BYTES;
use crate::arch::core_format::DumpedRegisters;
use crate::arch::{Architecture, Registers};

/// `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`, which only the kernel and debuggers see.
const TO_BE_RESTARTED: RangeInclusive<i64> = -516..=-512;

pub fn parse(words: [u64; 27]) -> DumpedRegisters {
    #[rustfmt::skip]
    let [
        r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax, rip,
        _cs, _flags, rsp, _ss, fs_base, ..
    ] = words;
    let numbered = [
        rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip,
    ];
    let result = rax as i64;
    let was_woken = result == -i64::from(libc::EINTR) || TO_BE_RESTARTED.contains(&result);
    // `syscall` leaves the address behind it in rcx. To restart a call, the kernel steps back.
    let number = match rcx.wrapping_sub(rip) {
        SYSCALL_BYTES => result,
        0 if was_woken => orig_rax as i64,
        _ => -1,
    };
    DumpedRegisters {
        registers: Registers::numbered(Architecture::X86_64, &numbered),
        thread_pointer: Some(fs_base),
        interrupted_call: (number >= 0).then_some((number, [rdi, rsi, rdx, r10, r8, r9])),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dumped_thread_slept_only_if_its_call_was_interrupted_or_rewound() {
        let number = |orig_rax: i64, rax: i64, rip| {
            let mut words = [0; 27];
            [words[15], words[10], words[16], words[11]] = [orig_rax as _, rax as _, rip, 0x1002];
            Some(super::parse(words).interrupted_call?.0)
        };
        assert_eq!(number(202, 0, 0x1002), None);
        assert_eq!(number(202, -512, 0x1002), Some(202));
        assert_eq!(number(-1, 7, 0x1000), Some(7));
    }
}
