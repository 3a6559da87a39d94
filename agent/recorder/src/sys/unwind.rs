//! The calling thread's stack, and the return addresses on it.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ops::Range;

use whyhang_recorder_arch::{OUTERMOST_EVERYWHERE, place_of_return_address, without_signature};

use super::modules::find_module;
use super::process::pthread_self;
use super::weak::{self, ThreadAttributes};

const KEEP_UNWINDING: c_int = 0;
const END_OF_STACK: c_int = 5;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
/// An unlimited stack is said to reach down to the next mapping, into which the heap then grows.
const MAX_STACK_BYTES: usize = 256 << 30;
/// Wrong unwind rules can make a frame its own caller.
const MAX_FRAMES: usize = 256;
const WORD: usize = size_of::<usize>();

// GCC's unwinder, as a hidden copy. Loading `libgcc_s` would take the place of a newer one that the
// program may load later.
#[cfg_attr(standalone, link(name = "gcc_eh"))]
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

#[cfg(standalone)]
core::arch::global_asm!(".hidden _dl_find_object");

/// A recent unwinder asks this function of glibc 2.35 for unwind tables, and the recorder must load
/// with older ones too. `found` is the start of a `struct dl_find_object`.
#[cfg_attr(standalone, unsafe(export_name = "_dl_find_object"))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn find_object(address: usize, found: &mut [usize; 5]) -> c_int {
    // Without a table, the unwinder would read the code at the address. That is fatal if it is a
    // coroutine's dummy return address, or a damaged one.
    *found = [
        0,
        0,
        usize::MAX,
        0,
        &raw const OUTERMOST_EVERYWHERE as usize,
    ];
    find_module(|_, loaded| {
        loaded.contains(address) && {
            if let Some(tables) = loaded.range_of(PT_GNU_EH_FRAME) {
                *found = [0, loaded.span().start, loaded.span().end, 0, tables.start];
            }
            true
        }
    });
    0
}

unsafe extern "C" {
    fn pthread_attr_destroy(attributes: &mut ThreadAttributes) -> c_int;
}

/// Where the stack that the thread began with lies.
#[cold]
pub fn own_stack() -> Option<Range<usize>> {
    let (get_attributes, get_stack) = (weak::pthread_getattr_np()?, weak::pthread_attr_getstack()?);
    let (mut attributes, mut low, mut size) = ([0; 16], 0, 0);
    // SAFETY: the attributes are read and destroyed only once they have been filled.
    unsafe {
        if get_attributes(pthread_self(), &mut attributes) == 0 {
            get_stack(&attributes, &mut low, &mut size);
            pthread_attr_destroy(&mut attributes);
        }
    }
    let high = low.saturating_add(size);
    (size > 0).then(|| high - size.min(MAX_STACK_BYTES)..high)
}

/// Gives `visit` each return address of the calling thread, innermost first, until it says no.
pub fn backtrace(mut visit: impl FnMut(u64) -> bool) {
    let mut frames = 0..MAX_FRAMES;
    unbounded_backtrace(|address| frames.next().is_some() && visit(address));
}

fn unbounded_backtrace<F: FnMut(u64) -> bool>(mut visit: F) {
    extern "C" fn step<F: FnMut(u64) -> bool>(context: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: this is the closure that is passed below, and the context is the unwinder's own.
        match unsafe { (*visit.cast::<F>())(_Unwind_GetIP(context) as u64) } {
            true => KEEP_UNWINDING,
            false => END_OF_STACK,
        }
    }
    // SAFETY: the closure outlives the call.
    unsafe { _Unwind_Backtrace(step::<F>, (&raw mut visit).cast()) };
}

/// The thread's own stack, from the return address of a call that is under way to its outer end.
#[derive(Clone, Copy)]
pub struct Callers {
    start: usize,
    /// The offset of the last word.
    last: usize,
}

impl Callers {
    /// None on another stack, such as a coroutine's or a signal handler's. Nothing says where that
    /// ends, and unwinding past its end may crash.
    #[inline(always)]
    pub fn on(stack: Range<usize>, return_address: &u64) -> Option<Self> {
        let start = &raw const *return_address as usize;
        let last = stack.end.checked_sub(start + WORD)?;
        (stack.start <= start).then_some(Self { start, last })
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        self.start
    }

    #[inline(always)]
    pub fn return_address(self, offset: u32) -> Option<u64> {
        // SAFETY: it lies on this thread's stack, above a frame that is in use.
        let read = || unsafe { ((self.start + offset as usize) as *const u64).read_volatile() };
        (offset as usize <= self.last).then(|| without_signature(read()))
    }

    /// Gives `visit` the offset and the value of each return address, innermost first, until it
    /// says no, or a frame has no unwind table.
    pub fn unwind<F: FnMut(u32, u64) -> bool>(self, visit: F) {
        extern "C" fn step<F: FnMut(u32, u64) -> bool>(
            context: *mut c_void,
            walk: *mut c_void,
        ) -> c_int {
            // SAFETY: this is what is made below, and the context is the unwinder's own.
            let ((callers, visit, earlier), address, place) = unsafe {
                (
                    &mut *walk.cast::<(Callers, F, usize)>(),
                    _Unwind_GetIP(context) as u64,
                    place_of_return_address(context),
                )
            };
            // Wrong unwind rules can make a frame its own caller.
            if place <= core::mem::replace(earlier, place) {
                return END_OF_STACK;
            }
            // The recorder's own frames come first.
            let Some(offset) = place.checked_sub(callers.start) else {
                return KEEP_UNWINDING;
            };
            let offset = u32::try_from(offset).ok();
            match offset.filter(|&at| address != 0 && callers.return_address(at) == Some(address)) {
                Some(offset) if visit(offset, address) => KEEP_UNWINDING,
                _ => END_OF_STACK,
            }
        }
        let mut walk = (self, visit, 0usize);
        // SAFETY: it outlives the call.
        unsafe { _Unwind_Backtrace(step::<F>, (&raw mut walk).cast()) };
    }
}
