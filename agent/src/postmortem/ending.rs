//! Whether a process crashed, or was only ended or dumped by someone else.
//!
//! The signal in a core is seldom the first one. Open MPI, Fortran runtimes and Python catch it,
//! print a backtrace and raise it again, so that a fault and `kill -ABRT` both look like the
//! process's own doing. The frame that the kernel made for the handler still tells them apart.

use nix::libc::{
    SI_KERNEL, SI_QUEUE, SI_TKILL, SI_USER, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGQUIT,
    SIGSEGV, SIGSYS, SIGTERM, SIGTRAP, SIGXCPU, SIGXFSZ,
};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::{FailureCause, Pid};
use whyhang_target::arch::Registers;
use whyhang_target::arch::signal_frame::SignalFrame;
use whyhang_target::core_file::notes::{Notes, SignalInfo, ThreadNote};

const FAULTS: [i32; 6] = [SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS];
/// What schedulers and people send to end a job.
const REQUESTS: [i32; 5] = [SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGXCPU];
const MAX_PID: i32 = 1 << 22;

#[allow(clippy::large_enum_variant, reason = "there is one for each open core")]
pub enum ProcessEnd {
    /// A debugger wrote the core, and the process lived on.
    Dumped,
    /// By this signal.
    FromOutside(i32),
    /// In the first thread, which had these registers before any handler ran.
    Crashed(FailureCause, Registers),
}

/// What the kernel told a handler.
struct SignalDelivery {
    /// Garbage, unless the handler asked for it.
    info: SignalInfo,
    frame: SignalFrame,
}

impl ProcessEnd {
    pub fn of(notes: &Notes, space: &AddressSpace) -> Self {
        let (Some(number), Some(thread), Some(pid)) =
            (notes.signal, notes.threads.first(), notes.pid())
        else {
            return Self::Dumped;
        };
        if !(FAULTS.contains(&number) || [SIGABRT, SIGXFSZ].contains(&number)) {
            return Self::FromOutside(number);
        }
        let registers = thread.dumped.registers;
        let crash =
            |address, registers| Self::Crashed(FailureCause::Signal { number, address }, registers);
        match notes.signal_info.filter(|info| info.number == number) {
            Some(info) if info.code > 0 => return Self::fault(info, registers),
            Some(info) if info.sender != pid => return Self::FromOutside(number),
            _ => {}
        }

        let frames = unwind::unwind(registers, space, &space.memory).frames;
        let returned = returned_handler(&registers, space).map(|delivery| (delivery, 0));
        let running = (1..frames.len()).rev().find(|&at| frames[at].interrupted);
        let running = running.and_then(|at| {
            let frame = SignalFrame::read(&space.memory, &frames[at - 1].registers)?;
            Some((SignalDelivery::new(frame)?, at))
        });
        for (delivery, at) in returned.iter().chain(&running) {
            if let Some(ending) = delivery.process_end(pid, frames[*at].registers) {
                return ending;
            }
        }
        // The handler did not ask who sent the signal, or the process did.
        let Some((delivery, at)) = running.or(returned) else {
            return crash(None, registers);
        };
        let (handler, interrupted) = frames.split_at(at);
        let is_own = delivery.info.number == number && delivery.info.sender == pid;
        if is_in(handler, &["abort"]) {
            crash(None, registers)
        } else if delivery.frame.has_faulted && FAULTS.contains(&number) {
            crash(delivery.frame.fault_address, interrupted[0].registers)
        } else if is_own || number == SIGFPE || raises(interrupted, thread, pid) {
            // The frame does not show a division by zero as a fault.
            crash(None, interrupted[0].registers)
        } else {
            Self::FromOutside(number)
        }
    }

    fn fault(info: SignalInfo, registers: Registers) -> Self {
        let cause = FailureCause::Signal {
            number: info.number,
            address: (info.code != SI_KERNEL).then_some(info.address),
        };
        Self::Crashed(cause, registers)
    }
}

impl SignalDelivery {
    fn new(frame: SignalFrame) -> Option<Self> {
        let info = SignalInfo::parse(&frame.info)?;
        Some(Self { info, frame })
    }

    /// None unless the information makes sense, and says more than that the process sent it.
    fn process_end(&self, pid: Pid, interrupted: Registers) -> Option<ProcessEnd> {
        let SignalInfo { number, code, .. } = self.info;
        let is_fault = FAULTS.contains(&number) && ((1..16).contains(&code) || code == SI_KERNEL);
        let is_sent = [SI_USER, SI_QUEUE, SI_TKILL].contains(&code)
            && (1..=MAX_PID).contains(&self.info.sender.0)
            && (REQUESTS.contains(&number)
                || (FAULTS.contains(&number) && !self.frame.has_faulted));
        if is_fault && (self.frame.has_faulted || number == SIGFPE) {
            Some(ProcessEnd::fault(self.info, interrupted))
        } else {
            (is_sent && self.info.sender != pid).then_some(ProcessEnd::FromOutside(number))
        }
    }
}

/// A signal that is raised in its own handler waits until that returns. The thread then dies
/// where it was first interrupted, with the handler's frame untouched below its stack pointer.
fn returned_handler(registers: &Registers, space: &AddressSpace) -> Option<SignalDelivery> {
    let stack_start = space.maps.find(registers.sp())?.start;
    SignalDelivery::new(SignalFrame::find_returned(
        &space.memory,
        registers,
        stack_start,
    )?)
}

/// Whether these frames were sending a signal to their own process.
fn raises(frames: &[Frame], thread: &ThreadNote, pid: Pid) -> bool {
    // The arguments of `tgkill` show it without the C library's names.
    frames[0].registers.has_signalled_itself(pid, thread.tid)
        || is_in(frames, &["abort", "raise", "gsignal", "kill"])
}

/// Whether one of the innermost frames has such a name.
fn is_in(frames: &[Frame], names: &[&str]) -> bool {
    let places = frames.iter().take(6).flat_map(|frame| &frame.place);
    let mut functions = places.filter_map(|place| place.function());
    functions.any(|function| names.iter().any(|name| name.as_bytes() == function.name))
}
