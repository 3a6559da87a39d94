//! Signal actions, as the C library has them.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_arch::{SignalContext, syscall};

use super::invalid_operations;
use crate::sys::{self, Function, originals};

pub const SIGTRAP: c_int = 5;
pub const SIGFPE: c_int = 8;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;
pub const SA_SIGINFO: c_int = 4;
pub const SA_NODEFER: c_int = 0x4000_0000;
pub const SA_RESETHAND: c_int = c_int::MIN;
pub const SA_RESTART: c_int = 0x1000_0000;
pub const SA_ONSTACK: c_int = 0x0800_0000;
pub const SIG_UNBLOCK: c_int = 1;
pub const SIG_ERR: usize = usize::MAX;
/// Under a debugger. The kernel would answer one of its traps by removing the recorder's handler.
pub const UNBLOCKABLE: u64 = 1 << (SIGTRAP - 1) | 1 << (SIGFPE - 1);

/// A `sigset_t`.
pub type SignalMask = [u64; 16];

/// A `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SignalAction {
    pub handler: usize,
    pub mask: SignalMask,
    pub flags: c_int,
    pub restorer: usize,
}

impl SignalAction {
    pub const NONE: Self = Self {
        handler: SIG_DFL,
        mask: [0; 16],
        flags: 0,
        restorer: 0,
    };

    pub fn without_traps(mut self) -> Self {
        self.mask[0] &= !UNBLOCKABLE;
        self
    }
}

/// The start of a `siginfo_t`.
#[repr(C)]
pub struct SignalInfo {
    number: c_int,
    pub error: c_int,
    pub code: c_int,
    pub address: u64,
}

/// The C library's own `sigaction`, once its symbol has been pointed at the recorder. Else zero.
pub static UNHOOKED_SIGACTION: AtomicUsize = AtomicUsize::new(0);

/// `sigaction`, past the recorder's hooks. A handler that guards against `catch nan` stays in front.
pub fn real_sigaction(signal: c_int, new: Option<&SignalAction>, old: *mut SignalAction) -> c_int {
    match invalid_operations::stands_before(signal) {
        true => invalid_operations::set_program_action(new, old),
        false => kernel_sigaction(signal, new, old),
    }
}

pub(super) fn kernel_sigaction(
    signal: c_int,
    new: Option<&SignalAction>,
    old: *mut SignalAction,
) -> c_int {
    let function = match UNHOOKED_SIGACTION.load(Relaxed) {
        0 => originals::SIGACTION.get(),
        unhooked => Function::at(unhooked),
    };
    function.call([
        signal as usize,
        new.map_or(null(), |it| it) as usize,
        old as usize,
    ])
}

pub fn current_action(signal: c_int) -> SignalAction {
    let mut action = SignalAction::NONE;
    real_sigaction(signal, None, &raw mut action);
    action
}

/// From a handler, sets `action` and sends the very same signal to this thread again, so that the
/// exit status and the core file are as they would have been.
pub fn reraise(signal: c_int, info: *mut SignalInfo, action: &SignalAction) {
    kernel_sigaction(signal, Some(action), null_mut());
    let (pid, tid) = (sys::pid() as usize, sys::tid() as usize);
    let to_self = [pid, tid, signal as usize, info as usize];
    // SAFETY: the kernel only reads the information, and checks its address.
    unsafe { syscall::invoke(syscall::RT_TGSIGQUEUEINFO, to_self) };
}

/// Passes a signal on to another handler.
///
/// # Safety
/// `action` must have a handler, and the arguments must be those of the running one.
#[inline(always)]
pub unsafe fn run_handler(
    action: &SignalAction,
    signal: c_int,
    info: *mut SignalInfo,
    context: *mut SignalContext,
) {
    type Handler = extern "C" fn(c_int, *mut SignalInfo, *mut SignalContext);
    // SAFETY: the caller's promise. A handler without SA_SIGINFO ignores the extra arguments.
    let handler = unsafe { transmute::<usize, Handler>(action.handler) };
    handler(signal, info, context);
}
