//! Keeping the recorder's SIGTRAP handler in place. The kernel removes it when a thread traps with
//! SIGTRAP blocked, and so does a program that sets its own, as Fortran's runtime and PETSc do.
//! The same holds for SIGFPE, which `catch nan` uses.
//!
//! So under `whyhang debug`, and only there, the C library's own symbols for setting actions and
//! masks are pointed here, as `redirect.rs` does with those of MPI.
//!
//! `libc_exports.rs` hooks some of the same functions, and neither way can replace the other. An
//! export is bypassed by `RTLD_DEEPBIND`, by `dlsym` on the C library and by wrappers that are
//! loaded later. There, a missed call only leaves a note out of date; here, it could kill the rank.
//! But rewriting the C library's tables is too intrusive for every process of a `whyhang run`.
//! Under `debug`, a call passes through the export first and then through these hooks.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::signals::{
    SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_ERR, SIG_UNBLOCK, SIGTRAP, SignalAction, SignalMask,
    UNBLOCKABLE, UNHOOKED_SIGACTION, invalid_operations, real_sigaction, traps,
};
use crate::sys::{self, DynamicTables, ModuleName};

type SetMask = unsafe extern "C" fn(c_int, *const SignalMask, *mut SignalMask) -> c_int;
type SetHandler = unsafe extern "C" fn(c_int, usize) -> usize;

/// The C library's functions, by the index that their hooks are given in [`install`].
static ORIGINALS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// # Safety
/// `F` must be that function's type.
unsafe fn original<F>(index: usize) -> Option<F> {
    let address = ORIGINALS.get(index)?.load(Relaxed);
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
}

/// Called once, as the process starts.
pub fn install() {
    let replacements = [
        ("sigaction", set_action as *const (), &UNHOOKED_SIGACTION),
        ("signal", set_handler::<0, SA_RESTART> as _, &ORIGINALS[0]),
        // What `signal` stands for in strict ISO C.
        (
            "__sysv_signal",
            set_handler::<1, { SA_RESETHAND | SA_NODEFER }> as _,
            &ORIGINALS[1],
        ),
        ("sigprocmask", set_mask::<2> as _, &ORIGINALS[2]),
        ("pthread_sigmask", set_mask::<3> as _, &ORIGINALS[3]),
    ];
    for (name, ours, original) in replacements {
        each_file(|module, library| {
            let is_libc = module.is(&["libc.so", "libpthread.so"]);
            for found in (library.definitions(&[name])).filter(|it| is_libc && it.is_function) {
                let (address, ours) = (found.address, ours as usize);
                let _ = original.compare_exchange(0, address, Relaxed, Relaxed);
                library.redefine(found, ours);
                each_file(|_, user| {
                    let all = user.references();
                    for bound in all.filter(|it| it.target == address && it.name == name.as_bytes())
                    {
                        user.rebind(&bound, ours);
                    }
                });
            }
        });
    }
}

fn each_file(visit: impl Fn(ModuleName, &DynamicTables)) {
    sys::find_module(|module, loaded| {
        DynamicTables::of(loaded).inspect(|tables| visit(module, tables));
        false
    });
}

unsafe extern "C" fn set_action(
    signal: c_int,
    new: *const SignalAction,
    old: *mut SignalAction,
) -> c_int {
    // SAFETY: both are null or valid, as the C library requires too.
    let (new, room) = unsafe { (new.as_ref().copied(), old.as_mut()) };
    match traps::program_action().filter(|_| signal == SIGTRAP) {
        Some(earlier) => {
            room.into_iter().for_each(|room| *room = earlier);
            new.map_or(0, |new| traps::set_program_action(&new))
        }
        None => real_sigaction(signal, new.map(SignalAction::without_traps).as_ref(), old),
    }
}

extern "C" fn set_handler<const INDEX: usize, const FLAGS: c_int>(
    signal: c_int,
    handler: usize,
) -> usize {
    let action = SignalAction {
        handler,
        flags: FLAGS,
        ..SignalAction::NONE
    };
    if invalid_operations::stands_before(signal) && handler != SIG_ERR {
        let mut earlier = SignalAction::NONE;
        return match real_sigaction(signal, Some(&action), &raw mut earlier) {
            0 => earlier.handler,
            _ => SIG_ERR,
        };
    }
    match traps::program_action().filter(|_| signal == SIGTRAP && handler != SIG_ERR) {
        Some(earlier) if traps::set_program_action(&action) == 0 => earlier.handler,
        Some(_) => SIG_ERR,
        // SAFETY: the arguments are the program's own.
        None => unsafe { original::<SetHandler>(INDEX).map_or(SIG_ERR, |it| it(signal, handler)) },
    }
}

unsafe extern "C" fn set_mask<const INDEX: usize>(
    how: c_int,
    mut new: *const SignalMask,
    old: *mut SignalMask,
) -> c_int {
    let mut mask = [0; 16];
    // SAFETY: the arguments are the program's own. The kernel knows only the first word's signals.
    unsafe {
        if how != SIG_UNBLOCK && !new.is_null() {
            mask[0] = (*new)[0] & !UNBLOCKABLE;
            new = &mask;
        }
        original::<SetMask>(INDEX).map_or(-1, |it| it(how, new, old))
    }
}
