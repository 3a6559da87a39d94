//! Surviving `catch nan`, for which a debugger has invalid operations raise SIGFPE.
//!
//! That setting can outlive the debugger: it may be killed, and the program may restore a
//! floating-point environment that it has saved meanwhile. So under a debugger this handler stands
//! before the program's action for SIGFPE. It masks the trap again, and the operation is repeated.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_arch::SignalContext;

use super::action::{
    SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGFPE, SignalAction,
    SignalInfo, current_action, kernel_sigaction, reraise, run_handler,
};
use super::traps;

const FPE_FLTINV: c_int = 7;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
static mut PROGRAM_ACTION: SignalAction = SignalAction::NONE;

/// Called in a rank that is about to be debugged.
pub fn install_handler() -> bool {
    let is_installed = set_program_action(Some(&current_action(SIGFPE)), null_mut()) == 0;
    IS_INSTALLED.store(is_installed, Relaxed);
    is_installed
}

pub fn stands_before(signal: c_int) -> bool {
    signal == SIGFPE && IS_INSTALLED.load(Relaxed)
}

/// `sigaction`, for the signals that are not the debugger's.
pub fn set_program_action(new: Option<&SignalAction>, old: *mut SignalAction) -> c_int {
    // SAFETY: `old` is null or valid. Only a program that sets the action in two threads at once
    // can see a mixed one.
    unsafe {
        old.as_mut()
            .into_iter()
            .for_each(|old| *old = PROGRAM_ACTION)
    };
    let Some(action) = new else {
        return 0;
    };
    let flags = match action.handler > SIG_IGN {
        true => action.flags & !SA_RESETHAND,
        false => SA_RESTART | SA_ONSTACK,
    };
    let ours = SignalAction {
        handler: on_arithmetic_error as *const () as usize,
        flags: flags | SA_SIGINFO,
        ..action.without_traps()
    };
    // SAFETY: as above.
    unsafe { PROGRAM_ACTION = *action };
    kernel_sigaction(SIGFPE, Some(&ours), null_mut())
}

extern "C" fn on_arithmetic_error(
    signal: c_int,
    info: *mut SignalInfo,
    context: *mut SignalContext,
) {
    // SAFETY: the kernel has made both for this thread. See above for the action.
    let (code, interrupted, action) = unsafe { ((*info).code, &mut *context, PROGRAM_ACTION) };
    if code == FPE_FLTINV && traps::has_unmasked_invalid() && interrupted.mask_invalid() {
        return;
    }
    match action.handler {
        // A trap of the processor cannot be ignored.
        SIG_IGN if code <= 0 => {}
        SIG_DFL | SIG_IGN => reraise(signal, info, &SignalAction::NONE),
        _ => {
            if action.flags & SA_RESETHAND != 0 {
                set_program_action(Some(&SignalAction::NONE), null_mut());
            }
            // SAFETY: the other arms have taken the actions without a handler.
            unsafe { run_handler(&action, signal, info, context) };
        }
    }
}
