//! This process: its ids, memory, clocks and environment.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long};
use core::ops::Range;

use whyhang_recorder_arch::{page_size, syscall};

const EFAULT: isize = 14;
const CLOCK_REALTIME: usize = 0;
pub const CLOCK_MONOTONIC: usize = 1;

#[link(name = "c")]
unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    fn _exit(status: c_int) -> !;
    pub safe fn pthread_self() -> usize;
}

fn call(number: c_long, arguments: [usize; 4]) -> isize {
    // SAFETY: every use in this file passes numbers, or pointers to live locals of the right size.
    unsafe { syscall::invoke(number, arguments) }
}

pub fn pid() -> i32 {
    call(syscall::GETPID, [0; 4]) as i32
}

pub fn parent_pid() -> i32 {
    call(syscall::GETPPID, [0; 4]) as i32
}

pub fn tid() -> i32 {
    call(syscall::GETTID, [0; 4]) as i32
}

pub fn thread_exists(tid: i32) -> bool {
    call(syscall::TGKILL, [pid() as usize, tid as usize, 0, 0]) == 0
}

/// False for memory that is not mapped, or is a device's.
pub fn is_readable(address: usize) -> bool {
    let mut byte = 0u8;
    let (to, from) = ([&raw mut byte as usize, 1], [address, 1]);
    let (to, from) = (to.as_ptr() as usize, from.as_ptr() as usize);
    // SAFETY: the kernel checks the address, and writes one byte to the local.
    unsafe {
        syscall::invoke(syscall::PROCESS_VM_READV, [pid() as usize, to, 1, from, 1]) != -EFAULT
    }
}

/// False unless the kernel can read both ends, and all between them is mapped.
pub fn is_all_readable(range: Range<usize>) -> bool {
    const MS_ASYNC: usize = 1;
    let page = page_size();
    let (first_page, last) = (range.start & !(page - 1), range.end.wrapping_sub(1));
    let pages = (last.wrapping_sub(first_page) >> page.trailing_zeros()) + 1;
    let (mut bytes, ends) = ([0u8; 2], pages.min(2));
    let (to, from) = (
        [bytes.as_mut_ptr() as usize, ends],
        [range.start, 1, last, 1],
    );
    let (to, from) = (to.as_ptr() as usize, from.as_ptr() as usize);
    // SAFETY: the kernel checks the addresses, and writes up to two bytes to the local.
    let read = unsafe {
        syscall::invoke(
            syscall::PROCESS_VM_READV,
            [pid() as usize, to, 1, from, ends],
        )
    };
    // With this flag, it only looks for holes.
    let is_mapped = || call(syscall::MSYNC, [first_page, pages * page, MS_ASYNC, 0]) == 0;
    read == ends as isize && (pages <= 2 || is_mapped())
}

pub fn yield_now() {
    call(syscall::SCHED_YIELD, [0; 4]);
}

pub fn sleep(nanoseconds: u64) {
    let time = [0, nanoseconds];
    call(syscall::NANOSLEEP, [time.as_ptr() as usize, 0, 0, 0]);
}

/// In seconds and nanoseconds.
pub fn time_of(clock: usize) -> [u64; 2] {
    let mut time = [0u64; 2];
    call(
        syscall::CLOCK_GETTIME,
        [clock, time.as_mut_ptr() as usize, 0, 0],
    );
    time
}

/// Since the epoch, so that hosts can be compared.
pub fn nanoseconds() -> u64 {
    let [seconds, rest] = time_of(CLOCK_REALTIME);
    seconds.wrapping_mul(1_000_000_000).wrapping_add(rest)
}

#[cfg_attr(not(standalone), allow(dead_code))]
pub fn die(message: &[&[u8]]) -> ! {
    for part in message {
        call(syscall::WRITE, [2, part.as_ptr() as usize, part.len(), 0]);
    }
    // SAFETY: it takes a number. 127 is the loader's status for a missing symbol.
    unsafe { _exit(127) }
}

pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: getenv gives null or a string that stays while the variable is not set again.
    unsafe {
        getenv(name.as_ptr())
            .as_ref()
            .map(|value| CStr::from_ptr(value).to_bytes())
    }
}

/// Of each of the six fields of `struct utsname`. The second is the host's name.
const NAME_BYTES: usize = 65;

pub fn host_name(names: &mut [u8; 6 * NAME_BYTES]) -> &[u8] {
    call(syscall::UNAME, [names.as_mut_ptr() as usize, 0, 0, 0]);
    let mut fields = names[NAME_BYTES..].split(|&byte| byte == 0);
    fields.next().unwrap_or_default()
}

/// Whether `name` is this host's.
pub fn is_host_name(name: &[u8]) -> bool {
    host_name(&mut [0; _]) == name
}
