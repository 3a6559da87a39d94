//! Where C++ exceptions are thrown. The stack no longer shows that once a destructor runs.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use whyhang_recorder_abi::layout::{
    CallSlot, MAX_THREADS, MESSAGE_BYTES, RecordHeader, RecordedThrow, THROW_FRAMES, THROWS,
};

use super::{WHYHANG_RUNTIME_NOTES, arch};
use crate::record;
use crate::sys::{self, DynamicTables};

/// Finding the callers costs as much as the throw. After so many throws, that is done once in
/// `PATH_INTERVAL` nanoseconds, and other throws get only their return address.
const FREE_PATHS: u64 = 1000;
const PATH_INTERVAL: u64 = 200_000;
const MAX_BASE_CLASSES: usize = 16;

static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
}

/// Points the first shared libstdc++'s own symbol, and what is bound to it, at the hook.
pub fn hook() {
    if ORIGINAL.load(Relaxed) != 0 {
        return;
    }
    let ours = throw as *const () as usize;
    sys::find_module(|module, loaded| {
        let library = DynamicTables::of(loaded).filter(|_| module.is(&["libstdc++"]));
        let redefined = library.and_then(|library| {
            let found = library.definition(&["__cxa_throw"])?;
            ORIGINAL.store(found.address, Relaxed);
            library.redefine(found, ours)
        });
        redefined.is_some()
    });
    let original = ORIGINAL.load(Relaxed);
    if original == 0 {
        return;
    }
    sys::find_module(|_, loaded| {
        let Some(tables) = DynamicTables::of(loaded) else {
            return false;
        };
        for bound in tables.references() {
            if bound.target == original && bound.name == b"__cxa_throw" {
                tables.rebind(&bound, ours);
            }
        }
        false
    });
}

#[unsafe(naked)]
extern "C" fn throw() {
    arch::note_and_jump!(note, ORIGINAL)
}

extern "C" fn note(object: *const *const c_char, type_info: &TypeInfo, return_address: u64) {
    let notes = &raw mut WHYHANG_RUNTIME_NOTES;
    // SAFETY: the count is only ever written through this atomic.
    let number =
        unsafe { AtomicU64::from_ptr(&raw mut (*notes).throw_count) }.fetch_add(1, Relaxed);
    let mut throw = RecordedThrow {
        object: object as u64,
        type_info: &raw const *type_info as u64,
        moves: moves(),
        path: [0; THROW_FRAMES],
        message: [0; MESSAGE_BYTES],
    };
    if number < FREE_PATHS || is_path_due() {
        throw.path = callers(return_address);
    }
    throw.path[0] = return_address;
    if type_info.has_standard_message() {
        // SAFETY: such an object begins with its virtual table and a pointer to its text.
        let text = unsafe { CStr::from_ptr(*object.add(1)) }.to_bytes();
        (throw.message.iter_mut().zip(text)).for_each(|(to, from)| *to = *from);
    }
    // SAFETY: the entry lies in the array, and nothing in this process reads it.
    unsafe { (&raw mut (*notes).throws[number as usize % THROWS]).write_volatile(throw) };
}

fn is_path_due() -> bool {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let mut time = [0; 2];
    // SAFETY: it fills a `timespec`. Unlike `sys::time_of`, it makes no system call.
    unsafe { clock_gettime(sys::CLOCK_MONOTONIC as c_int, &mut time) };
    let interval = time[0] << 32 | (time[1] / PATH_INTERVAL);
    LAST.swap(interval, Relaxed) != interval
}

fn moves() -> u64 {
    let header = record::address() as *const RecordHeader;
    // SAFETY: the slots follow the header, and are plain numbers that agents read in the same way.
    unsafe {
        let count = (&raw const (*header).threads).read_volatile() as usize;
        let slots = header.add(1).cast::<CallSlot>();
        (0..count.min(MAX_THREADS))
            .map(|at| (&raw const (*slots.add(at)).moves).read_volatile())
            .fold(0, u64::wrapping_add)
    }
}

/// The return addresses from `first` on.
fn callers(first: u64) -> [u64; THROW_FRAMES] {
    let (mut path, mut length) = ([0; THROW_FRAMES], 0);
    sys::backtrace(|address| {
        if let Some(entry) = path
            .get_mut(length)
            .filter(|_| length > 0 || address == first)
        {
            *entry = address;
            length += 1;
        }
        length < THROW_FRAMES
    });
    path
}

/// A `std::type_info`, as the Itanium ABI lays it out.
#[repr(C)]
struct TypeInfo {
    /// The entry before the first is the type of this `type_info` itself.
    virtual_table: *const *const TypeInfo,
    name: *const c_char,
}

impl TypeInfo {
    fn is_named(&self, name: &CStr) -> bool {
        // SAFETY: the compiler has made it a C string.
        unsafe { CStr::from_ptr(self.name) == name }
    }

    /// Of a class with one base, which then lies at its start.
    fn only_base(&self) -> Option<&Self> {
        // SAFETY: see the field. In that kind of `type_info`, the base follows the name.
        unsafe {
            let kind = (*self.virtual_table.sub(1)).as_ref()?;
            (kind.is_named(c"N10__cxxabiv120__si_class_type_infoE"))
                .then(|| *(&raw const *self).add(1).cast::<&Self>())
        }
    }

    fn has_standard_message(&self) -> bool {
        (core::iter::successors(Some(self), |class| class.only_base()).take(MAX_BASE_CLASSES))
            .any(|class| class.is_named(c"St13runtime_error") || class.is_named(c"St11logic_error"))
    }
}
