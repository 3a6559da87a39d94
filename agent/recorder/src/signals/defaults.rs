//! Catching a fatal signal whose default action the program has put back. A handler does so to die
//! of its signal after all.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::null_mut;

use whyhang_recorder_abi::layout::RecordedFailure;

use super::action::{
    SA_ONSTACK, SA_SIGINFO, SIG_DFL, SignalAction, SignalInfo, current_action, real_sigaction,
    reraise,
};
use super::failure;
use crate::record;

fn ours() -> usize {
    whyhang_on_default as *const () as usize
}

/// If a fatal signal has its default action, the rank is held before that is taken.
pub fn catch(signal: c_int) {
    if failure::is_caught(signal) && record::is_rank() && current_action(signal).handler == SIG_DFL
    {
        let action = SignalAction {
            handler: ours(),
            flags: SA_SIGINFO | SA_ONSTACK,
            ..SignalAction::NONE
        };
        real_sigaction(signal, Some(&action), null_mut());
    }
}

/// Whether the program must be told of the default action instead.
pub fn stands_for_default(handler: usize) -> bool {
    handler == ours()
}

/// Agents know it by name, and show the stack from the signal on.
#[unsafe(no_mangle)]
extern "C" fn whyhang_on_default(signal: c_int, info: *mut SignalInfo) {
    // SAFETY: only the kernel calls it.
    let address = failure::fault_address(unsafe { info.as_ref() });
    failure::hold(RecordedFailure::SIGNAL, signal, address);
    reraise(signal, info, &SignalAction::NONE);
}
