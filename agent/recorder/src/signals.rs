//! Keeping the handler of `traps.rs` in place. The kernel removes it when a thread traps with
//! SIGTRAP blocked, and so does a program that sets its own, as Fortran's runtime and PETSc do.
//!
//! So under `whyhang debug`, and only there, the C library's functions for that are redirected
//! here, in the way of `redirect.rs`.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::elf::Tables;
use crate::entry::Next;
use crate::{libc_wrappers, sys, traps};

pub const SIGTRAP: c_int = 5;
pub const DEFAULT: usize = 0;
pub const IGNORE: usize = 1;
pub const SA_SIGINFO: c_int = 4;
pub const SA_NODEFER: c_int = 0x4000_0000;
pub const SA_RESETHAND: c_int = c_int::MIN;
pub const SA_RESTART: c_int = 0x1000_0000;
pub const SA_ONSTACK: c_int = 0x0800_0000;
const SIG_UNBLOCK: c_int = 1;
const SIG_ERR: usize = usize::MAX;
const TRAP_BIT: u64 = 1 << (SIGTRAP - 1);

type Mask = [u64; 16];

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Action {
    pub handler: usize,
    pub mask: Mask,
    pub flags: c_int,
    pub restorer: usize,
}

impl Action {
    pub const NONE: Self = Self {
        handler: DEFAULT,
        mask: [0; 16],
        flags: 0,
        restorer: 0,
    };

    pub fn without_traps(mut self) -> Self {
        self.mask[0] &= !TRAP_BIT;
        self
    }
}

type SetMask = unsafe extern "C" fn(c_int, *const Mask, *mut Mask) -> c_int;
type SetHandler = unsafe extern "C" fn(c_int, usize) -> usize;

unsafe extern "C" {
    fn sigprocmask(how: c_int, new: *const Mask, old: *mut Mask) -> c_int;
}

/// In the order of the list in [`redirect`].
static ORIGINALS: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];

/// # Safety
/// `F` must be that function's type.
unsafe fn original<F>(index: usize) -> Option<F> {
    let address = ORIGINALS.get(index)?.load(Relaxed);
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
}

/// Called once, as the process starts.
pub fn redirect() {
    let replacements = [
        ("sigaction", set_action as *const ()),
        ("signal", set_handler::<1, SA_RESTART> as _),
        // What `signal` stands for in strict ISO C.
        (
            "__sysv_signal",
            set_handler::<2, { SA_RESETHAND | SA_NODEFER }> as _,
        ),
        ("sigprocmask", set_mask::<3> as _),
        ("pthread_sigmask", set_mask::<4> as _),
    ];
    for ((name, ours), original) in replacements.into_iter().zip(&ORIGINALS) {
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

fn each_file(visit: impl Fn(sys::Module, &Tables)) {
    sys::find_module(|module, loaded| {
        Tables::of(loaded).inspect(|tables| visit(module, tables));
        false
    });
}

pub fn real_sigaction(signal: c_int, new: Option<&Action>, old: *mut Action) -> c_int {
    let function = match ORIGINALS[0].load(Relaxed) {
        0 => libc_wrappers::original_sigaction(),
        redirected => Next::at(redirected),
    };
    function.with([
        signal as usize,
        new.map_or(null(), |it| it) as usize,
        old as usize,
    ])
}

/// In this thread, and in the handlers that are set already.
pub fn unblock_traps() {
    let mut traps = [0; 16];
    traps[0] = TRAP_BIT;
    // SAFETY: it reads the local.
    unsafe { sigprocmask(SIG_UNBLOCK, &traps, null_mut()) };
    // The C library keeps 32 and 33 for itself.
    for signal in (1..32).chain(34..=64) {
        let mut action = Action::NONE;
        real_sigaction(signal, None, &raw mut action);
        if action.handler > IGNORE && action.mask[0] & TRAP_BIT != 0 {
            real_sigaction(signal, Some(&action.without_traps()), null_mut());
        }
    }
}

unsafe extern "C" fn set_action(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: both are null or valid, as the C library requires too.
    let (new, room) = unsafe { (new.as_ref().copied(), old.as_mut()) };
    match traps::programs_action().filter(|_| signal == SIGTRAP) {
        Some(earlier) => {
            room.into_iter().for_each(|room| *room = earlier);
            new.map_or(0, |new| traps::install(&new))
        }
        None => real_sigaction(signal, new.map(Action::without_traps).as_ref(), old),
    }
}

extern "C" fn set_handler<const INDEX: usize, const FLAGS: c_int>(
    signal: c_int,
    handler: usize,
) -> usize {
    let action = Action {
        handler,
        flags: FLAGS,
        ..Action::NONE
    };
    match traps::programs_action().filter(|_| signal == SIGTRAP && handler != SIG_ERR) {
        Some(earlier) if traps::install(&action) == 0 => earlier.handler,
        Some(_) => SIG_ERR,
        // SAFETY: the arguments are the program's own.
        None => unsafe { original::<SetHandler>(INDEX).map_or(SIG_ERR, |it| it(signal, handler)) },
    }
}

unsafe extern "C" fn set_mask<const INDEX: usize>(
    how: c_int,
    mut new: *const Mask,
    old: *mut Mask,
) -> c_int {
    let mut mask = [0; 16];
    // SAFETY: the arguments are the program's own. The kernel knows only the first word's signals.
    unsafe {
        if how != SIG_UNBLOCK && !new.is_null() {
            mask[0] = (*new)[0] & !TRAP_BIT;
            new = &mask;
        }
        original::<SetMask>(INDEX).map_or(-1, |it| it(how, new, old))
    }
}
