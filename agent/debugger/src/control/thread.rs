//! One traced thread: whether it runs, why it has stopped, and the signal that it has yet to get.

use std::collections::BTreeSet;

use nix::libc;
use nix::sys::ptrace;
use whyhang_debuginfo::arch::control_flow::Passage;
use whyhang_model::Pid;
use whyhang_recorder_abi::trap_table::AGENT_SIGNAL;
use whyhang_target::arch::debugging::{self, BreakpointHit, WatchedWord};
use whyhang_target::arch::{RawRegisters, Registers, stopped_thread};
use whyhang_target::process::interrupted::CallRepair;
use whyhang_target::process::task::Stat;
use whyhang_target::process::{LiveMemory, raw, tracee, trampoline};

use super::code_patches::CodePatches;
use super::trap_handler::TrapHandler;

/// These stop a rank. All others are handed on unannounced.
pub const FAULTS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGSYS,
];

const FPE_FLTINV: i32 = 7;

pub struct Thread {
    pub pid: Pid,
    pub tid: Pid,
    /// As users name it. Numbers are not used again.
    pub number: u32,
    pub is_running: bool,
    /// It has been asked to stop, and has not yet.
    pub is_stop_requested: bool,
    /// It will not stop again.
    pub is_exiting: bool,
    pub is_stepping: bool,
    /// That step, where breakpoints have to end it.
    passage: Option<Passage>,
    /// No other thread runs during that step, so it is soon over.
    is_step_short: bool,
    /// That step ends where a signal's handler begins.
    enters_handler: bool,
    /// The start of an atomic sequence that a stop has broken. A breakpoint there lets the thread's
    /// next try be one step, which nothing breaks.
    pub retry: Option<u64>,
    /// It is ending for a trap of the program's own, which the recorder raises a second time.
    has_fatal_trap: bool,
    /// Job control has stopped its process.
    pub in_group_stop: bool,
    /// The one that it is stopped on its way to. Only from that stop can it be handed on with all
    /// that it carries, so it is never kept beyond.
    pub signal: Option<i32>,
    /// It is stopped for a trap of ours, which goes to the recorder's handler if we are killed.
    holds_trap: bool,
    /// Its own signal mask, while it has ours.
    own_mask: Option<u64>,
    call_repair: CallRepair,
    pub event: Option<ThreadEvent>,
    /// Its arrival at this address has been dealt with, so a breakpoint there is stepped over.
    pub skips_breakpoint_at: Option<u64>,
    /// There it makes an invalid operation, which is stepped without the trap.
    pub passes_invalid: bool,
    pub armed: Vec<WatchedWord>,
    /// What its latest trap was for.
    pub touched: Access,
    /// A watchpoint has stopped it before this, which is stepped without the watchpoints.
    next_access: Option<Access>,
}

/// An instruction's access to watched memory.
#[derive(Default)]
pub struct Access {
    pub words: Vec<WatchedWord>,
    /// The instruction's address. None if it lies just before the thread.
    pub at: Option<u64>,
}

/// Why a thread has stopped of itself.
#[derive(Clone, Copy, PartialEq)]
pub enum ThreadEvent {
    Breakpoint,
    Stepped,
    Watchpoint,
    /// A watchpoint has trapped, and the access is still to be made.
    BeforeAccess,
    /// It has trapped for `catch nan`, and the operation is still to be made.
    InvalidOperation,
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
            is_stop_requested: false,
            is_exiting: false,
            is_stepping: false,
            passage: None,
            is_step_short: false,
            enters_handler: false,
            retry: None,
            has_fatal_trap: false,
            in_group_stop: false,
            signal: None,
            holds_trap: false,
            own_mask: None,
            call_repair: CallRepair::new(pid, tid),
            event: None,
            skips_breakpoint_at: None,
            passes_invalid: false,
            armed: Vec::new(),
            touched: Access::default(),
            next_access: None,
        }
    }

    pub fn registers(&self) -> Option<Registers> {
        Some(Registers::from(&self.all_registers()?))
    }

    /// As the program has them.
    pub fn all_registers(&self) -> Option<RawRegisters> {
        Some(trampoline::as_called(self.tid, self.real_registers()?))
    }

    fn real_registers(&self) -> Option<RawRegisters> {
        stopped_thread::read(self.tid, &LiveMemory(self.tid)).ok()
    }

    /// Unlike `registers`, it may lie in the code that finishes a transfer.
    pub fn real_pc(&self) -> Option<u64> {
        Some(Registers::from(&self.real_registers()?).pc())
    }

    /// Whether it can go on only by a single step.
    pub fn has_to_pass(&self, breakpoints: &BTreeSet<u64>) -> bool {
        self.skips_breakpoint_at.is_some_and(|at| {
            (breakpoints.contains(&at) || self.passes_invalid || self.next_access.is_some())
                && self.registers().is_some_and(|it| it.pc() == at)
        })
    }

    pub fn set_passage(&mut self, passage: Option<Passage>, is_short: bool) {
        (self.passage, self.is_step_short) = (passage, is_short);
    }

    pub fn has_passage(&self) -> bool {
        self.is_stepping && self.passage.is_some()
    }

    /// Whether it is stepped without its watchpoints.
    pub fn passes_watch(&self) -> bool {
        let start = self.passage.as_ref().map(|it| it.start);
        let access = self.next_access.as_ref().and_then(|it| it.at);
        self.has_passage() && [access, self.retry].contains(&start)
    }

    /// For a thread that has just stopped, for `signal` unless that is 0.
    pub fn resume_interrupted_call(&mut self, signal: i32) {
        if let Some(registers) = self.real_registers() {
            self.call_repair.resume_call(registers, signal);
        }
    }

    /// The handler may be the recorder's.
    pub fn handles_traps(&self) -> bool {
        self.handles(libc::SIGTRAP)
    }

    pub fn handles(&self, signal: i32) -> bool {
        let stat = Stat::read(&format!("/proc/{}/task/{}/stat", self.pid, self.tid));
        stat.is_some_and(|stat| stat.handles(signal))
    }

    pub fn request_stop(&mut self) {
        if self.is_running && !self.is_exiting && !self.is_stop_requested {
            self.is_stop_requested = true;
            let _ = ptrace::interrupt(raw(self.tid));
        }
    }

    /// Signals wait in the kernel until a step is over: a handler would run on past it, or return
    /// to a breakpoint that has been counted. The kernel queues a blocked signal again.
    pub fn resume(&mut self, handler: Option<&TrapHandler>) {
        let request = match self {
            _ if self.in_group_stop => libc::PTRACE_LISTEN,
            _ if self.is_stepping && self.passage.is_none() => libc::PTRACE_SINGLESTEP,
            _ => libc::PTRACE_CONT,
        };
        if self.is_stepping && !self.in_group_stop {
            if (self.passage.is_none() || self.is_step_short) && !self.is_at_system_call() {
                self.hold_signals_back(handler);
            }
            // Only the kernel knows where a handler begins. It stops the thread there for this.
            self.enters_handler = self.passage.is_some()
                && self.own_mask.is_none()
                && self.signal.is_some_and(|signal| self.handles(signal))
                && ptrace::interrupt(raw(self.tid)).is_ok();
        }
        (self.is_running, self.holds_trap) = (true, false);
        let signal = self.signal.take().unwrap_or(0);
        self.call_repair.before_resuming(signal);
        tracee::restart(request, self.tid, signal);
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
        self.own_mask = tracee::change_mask(self.tid, |own| {
            if let Some(handler) = handler {
                handler.note_mask(self.tid, own | held, own);
                // Were we killed before the step begins, no trap would bring the mask back.
                if !self.holds_trap && own & bit(libc::SIGTRAP) == 0 && self.handles_traps() {
                    tracee::queue_trap(self.pid, self.tid, AGENT_SIGNAL);
                }
            }
            own | held
        });
    }

    fn restore_mask(&mut self) {
        if let Some(own) = self.own_mask.take() {
            tracee::change_mask(self.tid, |_| own);
        }
    }

    /// Whether its next step makes or resumes one, which may wait for a signal or another thread.
    pub fn is_at_system_call(&self) -> bool {
        debugging::is_at_system_call(self.tid, &LiveMemory(self.tid))
    }

    /// Whether it would take a trap of ours if it were let go as it is.
    pub fn is_armed(&self) -> bool {
        !self.armed.is_empty()
    }

    pub fn detach(&mut self) {
        let signal = self.signal.take().unwrap_or(0);
        self.call_repair.before_detaching(signal);
        tracee::restart(libc::PTRACE_DETACH, self.tid, signal);
    }

    /// Returns its pending signal to the kernel's queue, without running any of its code.
    /// A fault just happens again.
    pub fn put_signal_back(&mut self) {
        let is_fault = |signal: &i32| {
            FAULTS.contains(signal)
                && ptrace::getsiginfo(raw(self.tid)).is_ok_and(|info| info.si_code > 0)
        };
        if let Some(signal) = self.signal.filter(|signal| !is_fault(signal)) {
            self.own_mask = tracee::change_mask(self.tid, |_| !0);
            let _ = ptrace::interrupt(raw(self.tid));
            tracee::restart(libc::PTRACE_CONT, self.tid, signal);
            tracee::await_status(self.tid);
            self.restore_mask();
        }
        self.signal = None;
    }

    /// Has the processor trap this thread's accesses to `words`.
    pub fn arm(&mut self, words: &[WatchedWord]) -> nix::Result<()> {
        if self.armed == words {
            return Ok(());
        }
        debugging::clear_watchpoints(self.tid)?;
        self.armed.clear();
        debugging::set_watchpoints(self.tid, words)?;
        self.armed = words.to_vec();
        Ok(())
    }

    /// Takes note of a stop that the kernel reports. False if the thread has been restarted at once.
    pub fn accept_stop(&mut self, signal: i32, event: i32) -> bool {
        self.restore_mask();
        self.holds_trap = false;
        // An interrupt is reported before a trap that came with it. Left pending, that trap would
        // kill the rank once we are gone.
        if event == libc::PTRACE_EVENT_STOP && tracee::has_pending_trap(self.tid, AGENT_SIGNAL) {
            tracee::restart(libc::PTRACE_CONT, self.tid, 0);
            return false;
        }
        let was_requested = std::mem::take(&mut self.is_stop_requested);
        self.is_running = false;
        self.in_group_stop = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        // Even a signal that the program ignores breaks off a traced thread's system call.
        if !self.in_group_stop
            && (was_requested || event == 0 || event == libc::PTRACE_EVENT_STOP)
            && !(event == 0 && self.has_trapped_outside_calls(signal))
        {
            self.resume_interrupted_call(if event == 0 { signal } else { 0 });
        }
        let is_in_handler = std::mem::take(&mut self.enters_handler);
        if event == libc::PTRACE_EVENT_STOP && (is_in_handler || self.has_left_passage()) {
            self.next_access.take_if(|_| is_in_handler);
            self.set_event(ThreadEvent::Stepped);
        }
        true
    }

    /// Where no trap ends a step, all come from instructions, which run after a call has returned.
    fn has_trapped_outside_calls(&self, signal: i32) -> bool {
        !debugging::HAS_STEP_TRAP
            && signal == libc::SIGTRAP
            && ptrace::getsiginfo(raw(self.tid)).is_ok_and(|info| info.si_code > 0)
    }

    /// A stop may come between a step and the breakpoint that ends it.
    fn has_left_passage(&self) -> bool {
        let passage = self.passage.as_ref().filter(|_| self.is_stepping);
        passage.is_some_and(|it| {
            (self.real_pc()).is_some_and(|pc| pc != it.start && it.ends.contains(&pc))
        })
    }

    /// Tells our own traps from the program's signals, for a thread that has stopped for either.
    pub fn classify_signal(&mut self, patches: &CodePatches) {
        let Ok(info) = ptrace::getsiginfo(raw(self.tid)) else {
            return;
        };
        let hit =
            (self.real_registers()).and_then(|registers| BreakpointHit::new(&info, registers));
        let ours = hit.filter(|hit| patches.has(hit.address()));
        let handler = patches.handler.as_ref();
        let is_handled = info.si_signo == libc::SIGTRAP && self.handles_traps();
        let event = match (info.si_signo, info.si_code, ours) {
            (.., Some(hit)) => {
                let passage = self.passage.as_ref().filter(|_| self.is_stepping);
                let ends_step = passage.is_some_and(|it| it.ends.contains(&hit.address()));
                // With this, the recorder need not know whether the next line has happened.
                tracee::set_signal_address(self.tid, info, hit.address());
                hit.rewind(self.tid);
                Some(match ends_step {
                    true => ThreadEvent::Stepped,
                    false => ThreadEvent::Breakpoint,
                })
            }
            (libc::SIGTRAP, libc::TRAP_BRKPT | libc::TRAP_TRACE, _) if debugging::HAS_STEP_TRAP => {
                Some(ThreadEvent::Stepped)
            }
            (libc::SIGTRAP, libc::TRAP_HWBKPT, _) => Some(match debugging::TRAPS_BEFORE_ACCESS {
                true => ThreadEvent::BeforeAccess,
                false => ThreadEvent::Watchpoint,
            }),
            _ if tracee::is_queued_trap(&info, AGENT_SIGNAL) => None,
            // Without a handler, it may be the program's own call for a debugger.
            (libc::SIGTRAP, ..) => {
                let is_wanted = is_handled && handler.is_none_or(TrapHandler::program_handles);
                let is_fatal = !is_wanted && !debugging::pass_own_trap(self.tid, &info, patches);
                self.signal = (is_wanted || is_fatal).then_some(libc::SIGTRAP);
                let is_repeat = std::mem::replace(&mut self.has_fatal_trap, is_fatal) && is_fatal;
                (!is_repeat).then_some(ThreadEvent::Signal(libc::SIGTRAP))
            }
            (libc::SIGFPE, FPE_FLTINV, _)
                if handler.is_some_and(|it| it.has_unmasked_invalid)
                    && !debugging::program_traps_invalid(self.tid) =>
            {
                Some(ThreadEvent::InvalidOperation)
            }
            (libc::SIGCONT, ..) if tracee::is_from_us(&info) => None,
            (signal, ..) => {
                self.signal = Some(signal);
                FAULTS
                    .contains(&signal)
                    .then_some(ThreadEvent::Signal(signal))
            }
        };
        let is_ours = self.signal.is_none() && !matches!(event, Some(ThreadEvent::Signal(_)));
        self.holds_trap = is_ours && is_handled && handler.is_some();
        if self.signal.is_none() && !self.holds_trap {
            tracee::take_signal(self.tid);
        }
        match event.or_else(|| self.has_left_passage().then_some(ThreadEvent::Stepped)) {
            Some(event) => self.set_event(event),
            None => self.event = None,
        }
    }

    fn set_event(&mut self, event: ThreadEvent) {
        let passed = (self.next_access.take()).filter(|access| {
            self.has_passage() && access.at == self.passage.as_ref().map(|it| it.start)
        });
        let passage = (self.passage.take()).filter(|_| event == ThreadEvent::Stepped);
        (self.skips_breakpoint_at, self.is_stepping) = (None, false);
        (self.event, self.passes_invalid) = (Some(event), false);
        let trapped = |at| Access {
            words: debugging::take_touched_words(self.tid, &self.armed),
            at,
        };
        self.touched = match (event, passage) {
            (_, Some(passage)) => {
                self.retry = passage
                    .retry
                    .or(self.retry.filter(|&it| it != passage.start));
                passed.unwrap_or_default()
            }
            (ThreadEvent::Stepped | ThreadEvent::Watchpoint, _) if self.is_armed() => trapped(None),
            (ThreadEvent::BeforeAccess, _) => {
                let pc = self.real_pc();
                (self.next_access, self.skips_breakpoint_at) = (Some(trapped(pc)), pc);
                Access::default()
            }
            _ => Access::default(),
        };
    }
}
