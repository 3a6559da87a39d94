//! What the kernel reports of a rank's threads.

use nix::libc;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, Ending, Locking};
use whyhang_target::process::raw;

use super::patches::Patches;
use super::rank::{Mode, Traced};
use super::sys::{self, Status};
use super::thread::{Event, FAULTS};
use super::trap_handler::TrapHandler;

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |it| it.as_str().to_owned())
}

impl Traced {
    /// `first_stop` waits for that of a new thread or child.
    pub fn absorb(
        &mut self,
        tid: Pid,
        status: Status,
        first_stop: &mut impl FnMut(Pid) -> Option<Status>,
    ) {
        let (signal, event) = match status {
            Status::Exited(code) => return self.bury(tid, Ending::Exited(code)),
            Status::Killed(signal) => return self.bury(tid, Ending::Killed(signal_name(signal))),
            Status::Stopped { signal, event } => (signal, event),
        };
        let Some(thread) = self.thread_mut(tid) else {
            return;
        };
        thread.restore_mask();
        thread.holds_trap = false;
        // An interrupt is reported before a trap that came with it. Left pending, that trap would
        // kill the rank once we are gone.
        if event == libc::PTRACE_EVENT_STOP && sys::has_pending_trap(tid) {
            return sys::restart(libc::PTRACE_CONT, tid, 0);
        }
        let was_asked = std::mem::take(&mut thread.is_asked);
        thread.is_running = false;
        thread.in_group_stop = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        // Even a signal that the program ignores breaks off a traced thread's system call.
        if !thread.in_group_stop && (was_asked || event == 0 || event == libc::PTRACE_EVENT_STOP) {
            thread.resume_interrupted_call(if event == 0 { signal } else { 0 });
        }
        match event {
            0 => self.note_signal(tid),
            libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => {
                self.note_birth(tid, event, first_stop);
            }
            libc::PTRACE_EVENT_VFORK_DONE => {
                self.shares_memory = false;
                self.halt();
            }
            libc::PTRACE_EVENT_EXEC => self.note_exec(),
            libc::PTRACE_EVENT_EXIT => {
                (thread.is_exiting, thread.is_running, thread.event) = (true, true, None);
                sys::restart(libc::PTRACE_CONT, tid, 0);
                self.do_without(tid);
            }
            _ => {}
        }
        match self
            .thread(tid)
            .is_some_and(|thread| thread.event.is_some())
        {
            _ if matches!(self.mode, Mode::Gone(_)) => self.release_threads(),
            true => self.halt(),
            false => self.resume_threads(),
        }
    }

    fn note_signal(&mut self, tid: Pid) {
        let threads = self.threads.iter_mut();
        let (Some(thread), Ok(info)) = (
            threads.into_iter().find(|thread| thread.tid == tid),
            ptrace::getsiginfo(raw(tid)),
        ) else {
            return;
        };
        let ours = (thread.registers()).filter(|all| self.patches.has(all.rip.wrapping_sub(1)));
        let handler = self.patches.handler.as_ref();
        let is_handled = info.si_signo == libc::SIGTRAP && thread.handles_traps();
        thread.event = match (info.si_signo, info.si_code, ours) {
            (libc::SIGTRAP, libc::SI_KERNEL, Some(mut registers)) => {
                registers.rip -= 1;
                // With this, the recorder need not know whether the next line has happened.
                sys::set_signal_address(tid, info, registers.rip);
                let _ = ptrace::setregs(raw(tid), registers);
                Some(Event::Trap)
            }
            (libc::SIGTRAP, libc::TRAP_BRKPT | libc::TRAP_TRACE, _) => Some(Event::Stepped),
            (libc::SIGTRAP, libc::TRAP_HWBKPT, _) => Some(Event::Wrote),
            _ if sys::is_queued_trap(&info) => None,
            // Without a handler, it is the program's own call for a debugger.
            (libc::SIGTRAP, ..) => {
                let is_wanted = is_handled && handler.is_none_or(TrapHandler::program_handles);
                thread.signal = is_wanted.then_some(libc::SIGTRAP);
                Some(Event::Signal(libc::SIGTRAP))
            }
            (libc::SIGCONT, ..) if sys::is_from_us(&info) => None,
            (signal, ..) => {
                thread.signal = Some(signal);
                FAULTS.contains(&signal).then_some(Event::Signal(signal))
            }
        };
        let is_ours = thread.signal.is_none() && !matches!(thread.event, Some(Event::Signal(_)));
        thread.holds_trap = is_ours && is_handled && handler.is_some();
        if thread.signal.is_none() && !thread.holds_trap {
            sys::take_signal(tid);
        }
        if thread.event.is_some() {
            (thread.passes, thread.is_stepping) = (None, false);
        }
    }

    fn note_birth(
        &mut self,
        tid: Pid,
        event: i32,
        first_stop: &mut impl FnMut(Pid) -> Option<Status>,
    ) {
        let Ok(child) = ptrace::getevent(raw(tid)).map(|child| Pid(child as i32)) else {
            return;
        };
        let Some(status @ Status::Stopped { .. }) = first_stop(child) else {
            return;
        };
        match (event, self.thread_mut(tid)) {
            (libc::PTRACE_EVENT_CLONE, _) => {
                self.add_thread(child);
                self.absorb(child, status, first_stop);
            }
            (libc::PTRACE_EVENT_VFORK, Some(parent)) => parent.event = Some(Event::Vforked(child)),
            _ => {
                self.patches.remove_from(child);
                sys::restart(libc::PTRACE_DETACH, child, 0);
            }
        }
    }

    /// The other threads are gone, and so is the memory.
    fn note_exec(&mut self) {
        let pid = self.process.pid;
        self.threads.retain(|thread| thread.tid == pid);
        for thread in &mut self.threads {
            (thread.is_exiting, thread.is_stepping, thread.passes) = (false, false, None);
        }
        (self.current, self.stride) = (pid, None);
        match Patches::new(pid) {
            Ok(patches) => self.patches = patches,
            Err(_) => {
                self.patches.handler = None;
                self.patches.forget(|_| true);
            }
        }
        self.waves.release();
        self.triggers.forget_memory();
        self.note_libraries();
        self.halt();
    }

    fn bury(&mut self, tid: Pid, ending: Ending) {
        self.threads.retain(|thread| thread.tid != tid);
        if matches!(self.mode, Mode::Gone(_)) {
            self.release_threads();
        } else if self.threads.is_empty() {
            self.halting = None;
            self.waves.release();
            self.set_mode(Mode::Gone(ending));
        } else {
            self.do_without(tid);
        }
    }

    /// For a thread that has ended while it may have been the one that all depended on.
    fn do_without(&mut self, tid: Pid) {
        let was_striding = self.stride.take_if(|stride| stride.tid == tid).is_some();
        let was_alone = self.locking == Locking::OnlyCurrent && self.current == tid;
        if was_alone {
            self.wanted_stop = Some(Cause::ThreadEnded);
        }
        if was_striding || was_alone || self.solo == Some(tid) {
            self.halt();
        }
    }
}
