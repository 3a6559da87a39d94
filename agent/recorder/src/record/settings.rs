//! What is fixed once recording has begun.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::header::identify;
use super::lock::Shared;
use super::reductions::Reductions;
use crate::library::MpiAbi;
use crate::sys;

/// How far below its end the heap is taken to reach at most.
const MAX_HEAP_BYTES: usize = 4 << 30;

unsafe extern "C" {
    fn sbrk(increment: isize) -> usize;
}

/// Another thread may be opening a session at that moment.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static SETTINGS: Shared<MaybeUninit<Settings>> = Shared(UnsafeCell::new(MaybeUninit::uninit()));
static ADDRESSES: Shared<Addresses> = Shared(UnsafeCell::new(Addresses {
    program: 0..0,
    c_library: 0..0,
    mpi_library: 0..0,
    reductions: Reductions::UNKNOWN,
}));

/// Fixed in the call that starts MPI. Other threads can only be starting it too, and then wait.
pub struct Settings {
    pub abi: MpiAbi,
    pub strict: bool,
}

/// Where this process has what the recorder must recognise.
pub struct Addresses {
    pub program: Range<usize>,
    pub c_library: Range<usize>,
    pub mpi_library: Range<usize>,
    pub reductions: Reductions,
}

#[inline(always)]
pub fn addresses() -> &'static Addresses {
    // SAFETY: it is written once, before any thread may read it.
    unsafe { &*ADDRESSES.0.get() }
}

/// None until recording has begun.
#[inline(always)]
pub fn settings() -> Option<&'static Settings> {
    // SAFETY: it is written once, before the flag is set.
    (HAS_BEGUN.load(Acquire)).then(|| unsafe { (*SETTINGS.0.get()).assume_init_ref() })
}

pub fn begin(settings: Settings, rank: i32, size: i32) {
    let addresses = Addresses {
        program: sys::span_of(|module, _| module.is_program()),
        c_library: sys::span_of(|module, _| module.is(&["libc.so", "libc-2"])),
        mpi_library: sys::span_of(|_, loaded| loaded.contains(settings.abi.library_address())),
        reductions: Reductions::of(&settings.abi),
    };
    // SAFETY: called from `MPI_Init`, when no other thread is in the recorder.
    unsafe { (*ADDRESSES.0.get(), *SETTINGS.0.get()) = (addresses, MaybeUninit::new(settings)) };
    HAS_BEGUN.store(true, Release);
    identify(rank, size);
}

/// Whether a buffer lies in the program's own variables, or in the heap that follows them.
#[inline(always)]
pub fn is_data(start: usize, end: usize) -> bool {
    let program = &addresses().program;
    // SAFETY: with zero, it only says where the heap ends.
    let heap_end = || Some(unsafe { sbrk(0) }).filter(|&end| end != usize::MAX);
    let is_in_heap = |heap_end| end <= heap_end && heap_end - start < MAX_HEAP_BYTES;
    program.start <= start && (end <= program.end || heap_end().is_some_and(is_in_heap))
}
