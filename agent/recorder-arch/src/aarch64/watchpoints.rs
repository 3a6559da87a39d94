//! Clearing a thread's watchpoints once its debugger is gone. They trap before the access, so the
//! thread would never get past one. Only a tracer can clear them, and so a child becomes one.
#![allow(unsafe_code)]

use core::ffi::c_long;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::syscall::{GETPID, GETTID, PRCTL, invoke};

const EXIT: usize = 93;
const PTRACE: usize = 117;
const RT_SIGPROCMASK: c_long = 135;
const CLONE: usize = 220;
const WAIT4: usize = 260;

const SIG_SETMASK: usize = 2;
/// The child shares memory, folders and files, and sends no signal when it ends.
const SHARES_ALL: usize = 0x700;
const ANY_CHILD: usize = 0x4000_0000;
const PR_SET_PTRACER: usize = 0x5961_6d61;
const PTRACE_DETACH: usize = 17;
const PTRACE_SETREGSET: usize = 0x4205;
const PTRACE_SEIZE: usize = 0x4206;
const PTRACE_INTERRUPT: usize = 0x4207;
const NT_ARM_HW_WATCH: usize = 0x403;

/// The kernel clears as many of these 16 as the processor has, and then fails.
static NO_WATCHPOINTS: [u64; 33] = [0; 33];
static REFUSALS: AtomicUsize = AtomicUsize::new(0);
/// A race with the guard is lost once for each thread. Under Yama, the trap comes again at once.
const MAX_REFUSALS: usize = 1000;

/// Says whether it has worked. It does not while the guard is doing the same.
pub fn clear_watchpoints() -> bool {
    // SAFETY: these take no arguments.
    let [pid, tid] = [GETPID, GETTID].map(|call| unsafe { invoke(call, []) } as usize);
    let set = [
        NO_WATCHPOINTS.as_ptr() as usize,
        size_of_val(&NO_WATCHPOINTS),
    ];
    let calls = [
        [PTRACE, PTRACE_SEIZE, tid, 0, 0],
        [PTRACE, PTRACE_INTERRUPT, tid, 0, 0],
        [WAIT4, tid, 0, ANY_CHILD, 0],
        [
            PTRACE,
            PTRACE_SETREGSET,
            tid,
            NT_ARM_HW_WATCH,
            set.as_ptr() as usize,
        ],
        [PTRACE, PTRACE_DETACH, tid, 0, 0],
    ];
    let (all, mut own, mut status) = (u64::MAX, 0u64, -1i32);
    let (all, own) = (&raw const all as usize, &raw mut own as usize);
    // SAFETY: the kernel uses only these locals, which outlive the child.
    unsafe {
        invoke(RT_SIGPROCMASK, [SIG_SETMASK, all, own, 8]);
        let child = start_child(&calls);
        if child > 0 {
            let status = &raw mut status as usize;
            invoke(WAIT4 as c_long, [child as usize, status, ANY_CHILD]);
        }
        invoke(RT_SIGPROCMASK, [SIG_SETMASK, own, 0, 8]);
    }
    // This replaces the leave that MPI may have given to all processes, so it is the last resort.
    if status > 0 && REFUSALS.fetch_add(1, Ordering::Relaxed) == MAX_REFUSALS {
        // SAFETY: it takes numbers.
        unsafe { invoke(PRCTL, [PR_SET_PTRACER, pid]) };
    }
    status == 0
}

/// The child makes these system calls, and ends with the result of the last.
///
/// # Safety
/// It has no stack of its own, so all signals must be blocked. The arguments must outlive it.
unsafe fn start_child(calls: &[[usize; 5]; 5]) -> isize {
    let child;
    let calls = calls.as_ptr_range();
    // SAFETY: the caller's promise; the child writes no memory, and never leaves this block.
    unsafe {
        core::arch::asm!(
            "svc #0",
            "cbnz x0, 3f",
            "2: ldr x8, [x9], #8",
            "ldp x0, x1, [x9], #16",
            "ldp x2, x3, [x9], #16",
            "svc #0",
            "cmp x9, x10",
            "b.lo 2b",
            "mov x8, #{exit}",
            "svc #0",
            "3:",
            exit = const EXIT,
            inout("x0") SHARES_ALL => child,
            in("x1") 0usize,
            in("x8") CLONE,
            in("x9") calls.start,
            in("x10") calls.end,
            options(nostack),
        );
    }
    child
}
