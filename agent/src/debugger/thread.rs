//! One traced thread: whether it runs, and what it is owed when it goes on.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use whyhang_model::Pid;
use whyhang_target::memory::Memory;
use whyhang_target::process::task::Stat;
use whyhang_target::process::{LiveMemory, interrupted, raw, trampoline};

use super::sys;
use super::trap_handler::TrapHandler;

/// Aligned pieces of memory, each an address and a length of 1, 2, 4 or 8.
pub type WatchedWords = Vec<(u64, u64)>;
pub const DEBUG_REGISTERS: usize = 4;

/// These stop a rank. All others are handed on unannounced.
pub const FAULTS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGSYS,
];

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
    /// The one that it is stopped on its way to. Only from that stop can it be handed on with all
    /// that it carries, so it is never kept beyond.
    pub signal: Option<i32>,
    /// It is stopped for a trap of ours, which goes to the recorder's handler if we are killed.
    pub holds_trap: bool,
    /// Its own signal mask, while it has ours.
    own_mask: Option<u64>,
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
            signal: None,
            holds_trap: false,
            own_mask: None,
            event: None,
            passes: None,
            armed: Vec::new(),
        }
    }

    /// As the program has them.
    pub fn registers(&self) -> Option<user_regs_struct> {
        Some(trampoline::as_called(self.tid, self.real_registers()?))
    }

    fn real_registers(&self) -> Option<user_regs_struct> {
        ptrace::getregs(raw(self.tid)).ok()
    }

    /// For a thread that has just stopped, for `signal` unless that is 0.
    pub fn resume_interrupted_call(&self, signal: i32) {
        if let Some(registers) = self.real_registers() {
            interrupted::resume_call(self.pid, self.tid, registers, signal);
        }
    }

    /// The handler may be the recorder's.
    pub fn handles_traps(&self) -> bool {
        let stat = Stat::read(&format!("/proc/{}/task/{}/stat", self.pid, self.tid));
        stat.is_some_and(|stat| stat.handles(libc::SIGTRAP))
    }

    pub fn ask_to_stop(&mut self) {
        if self.is_running && !self.is_exiting && !self.is_asked {
            self.is_asked = true;
            let _ = ptrace::interrupt(raw(self.tid));
        }
    }

    /// Signals wait in the kernel until a step is over: a handler would run on past it, or return
    /// to a breakpoint that has been counted. The kernel queues a blocked signal again.
    pub fn resume(&mut self, handler: Option<&TrapHandler>) {
        let request = match self {
            _ if self.in_group_stop => libc::PTRACE_LISTEN,
            _ if self.is_stepping => libc::PTRACE_SINGLESTEP,
            _ => libc::PTRACE_CONT,
        };
        if request == libc::PTRACE_SINGLESTEP && !self.is_at_system_call() {
            self.hold_signals_back(handler);
        }
        (self.is_running, self.holds_trap) = (true, false);
        sys::restart(request, self.tid, self.signal.take().unwrap_or(0));
    }

    fn hold_signals_back(&mut self, handler: Option<&TrapHandler>) {
        let bit = |signal: i32| 1u64 << (signal - 1);
        // To block a fault would not hold it back, but take its handler away.
        let faults = FAULTS.into_iter().filter(|&it| it != libc::SIGABRT);
        let open = faults.chain([libc::SIGTRAP, libc::SIGKILL, libc::SIGSTOP]);
        let held = open.fold(!0, |all, signal| all & !bit(signal));
        // The step then ends where the handler begins, and that would return to our mask.
        if self.signal.is_some_and(|signal| held & bit(signal) == 0) {
            return;
        }
        self.own_mask = sys::change_mask(self.tid, |own| {
            if let Some(handler) = handler {
                handler.note_mask(self.tid, own | held, own);
                // Were we killed before the step begins, no trap would bring the mask back.
                if !self.holds_trap && own & bit(libc::SIGTRAP) == 0 && self.handles_traps() {
                    sys::queue_trap(self.pid, self.tid);
                }
            }
            own | held
        });
    }

    /// Call it at every stop.
    pub fn restore_mask(&mut self) {
        if let Some(own) = self.own_mask.take() {
            sys::change_mask(self.tid, |_| own);
        }
    }

    /// Whether its next step makes or resumes one, which may wait for a signal or another thread.
    pub fn is_at_system_call(&self) -> bool {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
        self.real_registers().is_some_and(|all| {
            (all.orig_rax as i64 >= 0 && RESTARTS.contains(&(all.rax as i64)))
                || LiveMemory(self.tid).array(all.rip) == Some(SYSCALL)
        })
    }

    /// Whether it would take a trap of ours if it were let go as it is.
    pub fn is_armed(&self) -> bool {
        !self.armed.is_empty()
    }

    pub fn detach(&mut self) {
        sys::restart(
            libc::PTRACE_DETACH,
            self.tid,
            self.signal.take().unwrap_or(0),
        );
    }

    /// Returns the signal that it is owed to the kernel's queue, without running any of its code.
    /// A fault just happens again.
    pub fn put_signal_back(&mut self) {
        let is_fault = |signal: &i32| {
            FAULTS.contains(signal)
                && ptrace::getsiginfo(raw(self.tid)).is_ok_and(|info| info.si_code > 0)
        };
        if let Some(signal) = self.signal.filter(|signal| !is_fault(signal)) {
            self.own_mask = sys::change_mask(self.tid, |_| !0);
            let _ = ptrace::interrupt(raw(self.tid));
            sys::restart(libc::PTRACE_CONT, self.tid, signal);
            sys::await_status(self.tid);
            self.restore_mask();
        }
        self.signal = None;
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
        let mut all = self.real_registers()?;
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
