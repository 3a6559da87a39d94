//! One traced thread: whether it runs, and what it is owed when it goes on.

use std::collections::VecDeque;

use nix::libc::{self, siginfo_t, user_regs_struct};
use nix::sys::ptrace;
use whyhang_protocol::Pid;

use super::sys;
use crate::process::raw;

/// Aligned pieces of memory, each an address and a length of 1, 2, 4 or 8.
pub type WatchedWords = Vec<(u64, u64)>;
pub const DEBUG_REGISTERS: usize = 4;

pub struct Thread {
    pub pid: Pid,
    pub tid: Pid,
    /// As users name it. Numbers are not used again.
    pub number: u32,
    pub is_running: bool,
    /// It has been asked to stop, and has not yet.
    pub is_asked: bool,
    /// It will not stop again.
    pub is_exiting: bool,
    pub is_stepping: bool,
    /// Job control has stopped its process.
    pub in_group_stop: bool,
    /// Only from such a stop can a signal be handed on with all that it carries.
    pub is_at_signal: bool,
    pub signals: VecDeque<siginfo_t>,
    pub event: Option<Event>,
    /// Its arrival at this address has been dealt with, so a breakpoint there is stepped over.
    pub passes: Option<u64>,
    pub armed: WatchedWords,
}

/// Why a thread has stopped of itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Trap,
    Stepped,
    Wrote,
    Signal(i32),
    /// This child shares its memory, and is stopped.
    Vforked(Pid),
}

impl Thread {
    pub fn new(pid: Pid, tid: Pid, number: u32) -> Self {
        Self {
            pid,
            tid,
            number,
            is_running: true,
            is_asked: false,
            is_exiting: false,
            is_stepping: false,
            in_group_stop: false,
            is_at_signal: false,
            signals: VecDeque::new(),
            event: None,
            passes: None,
            armed: Vec::new(),
        }
    }

    pub fn registers(&self) -> Option<user_regs_struct> {
        ptrace::getregs(raw(self.tid)).ok()
    }

    pub fn ask_to_stop(&mut self) {
        if self.is_running && !self.is_exiting && !self.is_asked {
            self.is_asked = true;
            let _ = ptrace::interrupt(raw(self.tid));
        }
    }

    /// Signals wait until a step is over: a handler would run on past it, or return to a
    /// breakpoint that has been counted.
    pub fn resume(&mut self) {
        let (request, signal) = match self {
            _ if self.in_group_stop => (libc::PTRACE_LISTEN, 0),
            _ if self.is_stepping => (libc::PTRACE_SINGLESTEP, 0),
            _ => (libc::PTRACE_CONT, self.take_signals()),
        };
        self.is_running = true;
        sys::restart(request, self.tid, signal);
    }

    pub fn detach(&mut self) {
        let signal = self.take_signals();
        sys::restart(libc::PTRACE_DETACH, self.tid, signal);
    }

    /// Gives the one to hand on, and sends any others anew.
    fn take_signals(&mut self) -> i32 {
        let first = self
            .is_at_signal
            .then(|| self.signals.pop_front())
            .flatten();
        for other in self.signals.drain(..) {
            sys::signal_thread(self.pid, self.tid, other.si_signo);
        }
        first.map_or(0, |info| {
            let _ = ptrace::setsiginfo(raw(self.tid), &info);
            info.si_signo
        })
    }

    /// Has the processor trap this thread's writes to `words`.
    pub fn arm(&mut self, words: &[(u64, u64)]) -> nix::Result<()> {
        const CONTROL: usize = 7;
        const ON_WRITE: u64 = 1;
        if self.armed == words {
            return Ok(());
        }
        let set = |register: usize, value: u64| {
            let offset = std::mem::offset_of!(libc::user, u_debugreg) + 8 * register;
            ptrace::write_user(raw(self.tid), offset as _, value as _)
        };
        set(CONTROL, 0)?;
        self.armed.clear();
        let mut control = 0;
        for (register, &(address, length)) in words.iter().enumerate() {
            set(register, address)?;
            let size = if length == 8 { 2 } else { length - 1 };
            control |= (1 << (2 * register)) | ((ON_WRITE | (size << 2)) << (16 + 4 * register));
        }
        set(CONTROL, control)?;
        self.armed = words.to_vec();
        Ok(())
    }

    /// Replaces the low bytes of a register that is given by its DWARF number.
    pub fn store(&self, number: u16, bytes: &[u8]) -> Option<()> {
        const FIRST_XMM: u16 = 17;
        const XMM_OFFSET: usize = 160;
        if let Some(index @ 0..16) = number.checked_sub(FIRST_XMM) {
            let mut all = sys::float_registers(self.tid);
            let register = &mut all[XMM_OFFSET + 16 * usize::from(index)..][..16];
            register.get_mut(..bytes.len())?.copy_from_slice(bytes);
            return sys::set_float_registers(self.tid, &all).then_some(());
        }
        let mut all = self.registers()?;
        let r = &mut all;
        #[rustfmt::skip]
        let slots = [
            &mut r.rax, &mut r.rdx, &mut r.rcx, &mut r.rbx, &mut r.rsi, &mut r.rdi, &mut r.rbp,
            &mut r.rsp, &mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11, &mut r.r12, &mut r.r13,
            &mut r.r14, &mut r.r15, &mut r.rip,
        ];
        let slot = slots.into_iter().nth(number.into())?;
        let mut value = slot.to_le_bytes();
        value.get_mut(..bytes.len())?.copy_from_slice(bytes);
        *slot = u64::from_le_bytes(value);
        ptrace::setregs(raw(self.tid), all).ok()
    }
}

/// The fewest aligned words that cover some memory, or the first few of too many.
pub fn words(address: u64, length: u64) -> WatchedWords {
    let (mut at, end, mut words) = (address, address.saturating_add(length), Vec::new());
    while at < end && words.len() <= DEBUG_REGISTERS {
        let fits = |size: &u64| at % size == 0 && *size <= end - at;
        let size = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        words.push((at, size));
        at += size;
    }
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn watched_words_are_aligned_and_cover_no_more_than_was_asked() {
        assert_eq!(
            super::words(0x1003, 11),
            [(0x1003, 1), (0x1004, 4), (0x1008, 4), (0x100c, 2)]
        );
        assert_eq!(super::words(0, u64::MAX).len(), super::DEBUG_REGISTERS + 1);
    }
}
