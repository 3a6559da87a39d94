//! What the recorder does when it is loaded, before the program's own first instruction.
#![allow(unsafe_code)]

use core::ffi::{c_char, c_int};

use whyhang_recorder_abi::layout;

use crate::intercept::{redirect, trap_hooks};
use crate::library::MPI_LIBRARY_NAMES;
use crate::signals::failure;
use crate::sys::originals;
use crate::{agent, debugger, launchers, sys};

#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: unsafe extern "C" fn(c_int, *mut *const c_char) = on_load;

/// # Safety
/// The arguments must be those that `main` will get.
unsafe extern "C" fn on_load(count: c_int, values: *mut *const c_char) {
    originals::look_up_all();
    failure::catch_exit();
    if agent::is_debugged() {
        prepare_debugging();
    }
    // A program that was linked with `-pg` keeps for itself the hook that usually does this.
    redirect::check_new_libraries();
    // SAFETY: the caller's promise.
    launchers::forward_variables(&mut unsafe { launchers::CommandLine::new(count, values) });
}

fn prepare_debugging() {
    trap_hooks::install();
    // The exports have to lead to those hooks.
    originals::look_up_all();
    if sys::find_module(|module, _| module.is(&MPI_LIBRARY_NAMES)).is_some() {
        debugger::await_attach(layout::BEFORE_MAIN);
    }
}
