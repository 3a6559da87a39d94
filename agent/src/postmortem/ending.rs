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
use whyhang_target::core_file::notes::{Notes, SignalInfo, ThreadNote, word};
use whyhang_target::memory::Memory;

const FAULTS: [i32; 6] = [SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS];
/// What schedulers and people send to end a job.
const REQUESTS: [i32; 5] = [SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGXCPU];
const MAX_PID: i32 = 1 << 22;

/// Places in the kernel's `ucontext`, which the `siginfo` follows.
const SAVED_SP: u64 = 160;
const TRAP_NUMBER: usize = 200;
const FAULT_ADDRESS: usize = 216;
const CONTEXT_BYTES: usize = 304;
const PAGE_FAULT: u64 = 14;
/// The frame lies below the red zone and the vector registers, which take up to 11 KiB.
const FRAME_DEPTH: u64 = 16 << 10;

#[allow(clippy::large_enum_variant, reason = "there is one for each open core")]
pub enum Ending {
    /// A debugger wrote the core, and the process lived on.
    Dumped,
    /// By this signal.
    FromOutside(i32),
    /// In the first thread, which had these registers before any handler ran.
    Crashed(FailureCause, Registers),
}

/// What the kernel told a handler.
struct Delivery {
    /// Garbage, unless the handler asked for it.
    info: SignalInfo,
    /// Of the thread's latest fault; zero if it never had one.
    trap: u64,
    address: u64,
}

impl Ending {
    pub fn of(notes: &Notes, space: &AddressSpace) -> Self {
        let (Some(number), Some(thread), Some(pid)) =
            (notes.signal, notes.threads.first(), notes.pid())
        else {
            return Self::Dumped;
        };
        if !(FAULTS.contains(&number) || [SIGABRT, SIGXFSZ].contains(&number)) {
            return Self::FromOutside(number);
        }
        let registers = Registers::from(&thread.registers);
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
            let delivery = Delivery::read(space, frames[at - 1].registers.sp())?;
            Some((delivery, at))
        });
        for (delivery, at) in returned.iter().chain(&running) {
            if let Some(ending) = delivery.verdict(pid, frames[*at].registers) {
                return ending;
            }
        }
        // The handler did not ask who sent the signal, or the process did.
        let Some((delivery, at)) = running.or(returned) else {
            return crash(None, registers);
        };
        let (handler, struck) = frames.split_at(at);
        let is_own = delivery.info.number == number && delivery.info.sender == pid;
        if is_in(handler, &["abort"]) {
            crash(None, registers)
        } else if delivery.trap != 0 && FAULTS.contains(&number) {
            let address = (delivery.trap == PAGE_FAULT).then_some(delivery.address);
            crash(address, struck[0].registers)
        } else if is_own || number == SIGFPE || raises(struck, thread, pid) {
            // A division by zero is trap 0.
            crash(None, struck[0].registers)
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

impl Delivery {
    fn read(space: &AddressSpace, context: u64) -> Option<Self> {
        let bytes = space.memory.array::<{ CONTEXT_BYTES + 24 }>(context)?;
        Some(Self {
            info: SignalInfo::parse(&bytes[CONTEXT_BYTES..])?,
            trap: word(&bytes, TRAP_NUMBER)?,
            address: word(&bytes, FAULT_ADDRESS)?,
        })
    }

    /// None unless the information makes sense, and says more than that the process sent it.
    fn verdict(&self, pid: Pid, struck: Registers) -> Option<Ending> {
        let SignalInfo { number, code, .. } = self.info;
        let is_fault = FAULTS.contains(&number) && ((1..16).contains(&code) || code == SI_KERNEL);
        let is_sent = [SI_USER, SI_QUEUE, SI_TKILL].contains(&code)
            && (1..=MAX_PID).contains(&self.info.sender.0)
            && (REQUESTS.contains(&number) || (FAULTS.contains(&number) && self.trap == 0));
        if is_fault && (self.trap != 0 || number == SIGFPE) {
            Some(Ending::fault(self.info, struck))
        } else {
            (is_sent && self.info.sender != pid).then_some(Ending::FromOutside(number))
        }
    }
}

/// A signal that is raised in its own handler waits until that returns. The thread then dies
/// where it was first struck, with the handler's frame untouched below its stack pointer.
fn returned_handler(registers: &Registers, space: &AddressSpace) -> Option<Delivery> {
    let sp = registers.sp();
    let start = (space.maps.find(sp)?.start).max(sp.saturating_sub(FRAME_DEPTH));
    let below = space.memory.bytes(start, (sp - start) as usize);
    let saved = [sp, registers.pc()].map(u64::to_le_bytes);
    let found = memchr::memmem::rfind(&below, saved.as_flattened())?;
    Delivery::read(space, (start + found as u64).checked_sub(SAVED_SP)?)
}

/// Whether these frames were sending a signal to their own process.
fn raises(frames: &[Frame], thread: &ThreadNote, pid: Pid) -> bool {
    // The arguments of `tgkill` show it without the C library's names.
    let arguments = [gimli::X86_64::RDI, gimli::X86_64::RSI].map(|r| frames[0].registers.get(r));
    arguments == [pid, thread.tid].map(|id| Some(id.0 as u64))
        || is_in(frames, &["abort", "raise", "gsignal", "kill"])
}

/// Whether one of the innermost frames has such a name.
fn is_in(frames: &[Frame], names: &[&str]) -> bool {
    let places = frames.iter().take(6).flat_map(|frame| &frame.place);
    let mut functions = places.filter_map(|place| place.function());
    functions.any(|function| names.iter().any(|name| name.as_bytes() == function.name))
}
