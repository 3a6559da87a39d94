//! What amd-dbgapi asks of its client.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::libc;
use whyhang_model::Pid;
use whyhang_target::core_file::CoreFile;
use whyhang_target::memory::Memory;
use whyhang_target::sync::lock;

use super::dbgapi::Status;

const OS_PID: u32 = 1;
const CORE_STATE: u32 = 2;
const LITTLE_ENDIAN: u32 = 1;

static LAST_MESSAGE: Mutex<Option<String>> = Mutex::new(None);
static MISSED_MEMORY: AtomicBool = AtomicBool::new(false);

pub enum Debuggee {
    /// With the address of each breakpoint that the library wants in the host's code.
    Process(Pid, Mutex<BTreeMap<u64, u64>>),
    Core(Box<CoreFile>),
}

/// The first line of the library's last warning or fatal error.
pub fn last_message() -> Option<String> {
    lock(&LAST_MESSAGE).clone()
}

/// Whether the library's last read of a core found nothing.
pub fn missed_memory() -> bool {
    MISSED_MEMORY.load(Ordering::Relaxed)
}

#[repr(C)]
pub struct Callbacks {
    allocate: unsafe extern "C" fn(usize) -> *mut c_void,
    deallocate: unsafe extern "C" fn(*mut c_void),
    describe: unsafe extern "C" fn(&Debuggee, u32, usize, *mut c_void) -> Status,
    insert_breakpoint: extern "C" fn(&Debuggee, u64, u64) -> Status,
    remove_breakpoint: extern "C" fn(&Debuggee, u64) -> Status,
    transfer: unsafe extern "C" fn(&Debuggee, u64, &mut u64, *mut u8, *const u8) -> Status,
    log: unsafe extern "C" fn(u32, *const c_char),
}

pub static CALLBACKS: Callbacks = Callbacks {
    allocate: libc::malloc,
    deallocate: libc::free,
    describe,
    insert_breakpoint,
    remove_breakpoint,
    transfer,
    log,
};

#[repr(C)]
struct CoreState {
    endianness: u32,
    size: usize,
    data: *mut u8,
}

/// `value` must have room for `size` bytes.
unsafe extern "C" fn describe(
    debuggee: &Debuggee,
    query: u32,
    size: usize,
    value: *mut c_void,
) -> Status {
    match (debuggee, query) {
        (Debuggee::Process(pid, _), OS_PID) if size == size_of::<i32>() => {
            // SAFETY: the size was checked.
            unsafe { value.cast::<i32>().write_unaligned(pid.0) };
        }
        (Debuggee::Core(core), CORE_STATE) if size == size_of::<CoreState>() => {
            let note = core.amd_gpu_state().unwrap_or_default();
            // SAFETY: the copy goes into a fresh block of its length, which the library frees
            // through `deallocate`. The size of `value` was checked.
            unsafe {
                let (size, data) = (note.len(), libc::malloc(note.len()).cast::<u8>());
                if data.is_null() {
                    return Status::NOT_AVAILABLE;
                }
                data.copy_from_nonoverlapping(note.as_ptr(), size);
                let endianness = LITTLE_ENDIAN;
                (value.cast::<CoreState>()).write_unaligned(CoreState {
                    endianness,
                    size,
                    data,
                });
            }
        }
        _ => return Status::NOT_AVAILABLE,
    }
    Status::SUCCESS
}

/// The library wants to hear of code objects that come later, and refuses to work if told no.
/// The request is only noted: a report needs just the objects that are there, and sets no trap.
extern "C" fn insert_breakpoint(debuggee: &Debuggee, address: u64, id: u64) -> Status {
    if let Debuggee::Process(_, breakpoints) = debuggee {
        lock(breakpoints).insert(id, address);
    }
    Status::SUCCESS
}

extern "C" fn remove_breakpoint(debuggee: &Debuggee, id: u64) -> Status {
    if let Debuggee::Process(_, breakpoints) = debuggee {
        lock(breakpoints).remove(&id);
    }
    Status::SUCCESS
}

/// The library reaches a live process by itself. `read` must be null or have room for `size` bytes.
unsafe extern "C" fn transfer(
    debuggee: &Debuggee,
    address: u64,
    size: &mut u64,
    read: *mut u8,
    _: *const u8,
) -> Status {
    let (Debuggee::Core(core), false) = (debuggee, read.is_null()) else {
        return Status::MEMORY_ACCESS;
    };
    // SAFETY: the library lends this buffer for the call, and its old content is not read.
    let buffer = unsafe { std::slice::from_raw_parts_mut(read, *size as usize) };
    let count = core.read(address, buffer);
    MISSED_MEMORY.store(count < buffer.len(), Ordering::Relaxed);
    *size = count as u64;
    if count == 0 {
        Status::MEMORY_ACCESS
    } else {
        Status::SUCCESS
    }
}

/// `message` must be a C string.
unsafe extern "C" fn log(_: u32, message: *const c_char) {
    // SAFETY: the library passes a string that lives during the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    let line = message.lines().next().unwrap_or_default();
    *lock(&LAST_MESSAGE) = Some(line.chars().take(300).collect());
}
