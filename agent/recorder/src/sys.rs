//! The C library, as far as the recorder needs it.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr::null_mut;

use crate::elf::Tables;

const RTLD_NEXT: *mut c_void = -1isize as _;
const PT_LOAD: u32 = 1;
const PF_X: u32 = 1;
const PF_W: u32 = 2;
const EFAULT: isize = 14;

const SYS_WRITE: c_long = 1;
const SYS_SCHED_YIELD: c_long = 24;
const SYS_NANOSLEEP: c_long = 35;
const SYS_GETPID: c_long = 39;
const SYS_GETTID: c_long = 186;
const SYS_CLOCK_GETTIME: c_long = 228;
const SYS_TGKILL: c_long = 234;
const SYS_PROCESS_VM_READV: c_long = 310;

#[repr(C)]
pub struct LoadedModule {
    pub bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
    /// How many files this process has ever loaded.
    loads: u64,
}

#[repr(C)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const u8) -> usize;
    fn dladdr(address: usize, found: &mut [usize; 4]) -> c_int;
    fn dlerror() -> *const c_char;
    fn dl_iterate_phdr(
        visit: extern "C" fn(&LoadedModule, usize, &mut Visitor) -> c_int,
        data: &mut Visitor,
    ) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn _exit(status: c_int) -> !;
}

#[repr(C)]
struct Visitor(
    *mut c_void,
    extern "C" fn(*mut c_void, &LoadedModule) -> bool,
);

/// A system call that leaves `errno` alone and is safe in a signal handler.
///
/// # Safety
/// The arguments must be what that call expects.
pub unsafe fn syscall<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: the caller's promise; the kernel changes only these registers.
    unsafe {
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _,
            options(nostack));
    }
    result
}

fn plain(number: c_long, arguments: [usize; 4]) -> isize {
    // SAFETY: every use in this file passes numbers, or pointers to live locals of the right size.
    unsafe { syscall(number, arguments) }
}

pub fn pid() -> i32 {
    plain(SYS_GETPID, [0; 4]) as i32
}

pub fn tid() -> i32 {
    plain(SYS_GETTID, [0; 4]) as i32
}

pub fn thread_exists(tid: i32) -> bool {
    plain(SYS_TGKILL, [pid() as usize, tid as usize, 0, 0]) == 0
}

/// False for memory that is not mapped, or is a device's.
pub fn is_readable(address: usize) -> bool {
    let mut byte = 0u8;
    let (to, from) = ([&raw mut byte as usize, 1], [address, 1]);
    let (to, from) = (to.as_ptr() as usize, from.as_ptr() as usize);
    // SAFETY: the kernel checks the address, and writes one byte to the local.
    unsafe { syscall(SYS_PROCESS_VM_READV, [pid() as usize, to, 1, from, 1]) != -EFAULT }
}

pub fn yield_now() {
    plain(SYS_SCHED_YIELD, [0; 4]);
}

pub fn nap(nanoseconds: u64) {
    let time = [0, nanoseconds];
    plain(SYS_NANOSLEEP, [time.as_ptr() as usize, 0, 0, 0]);
}

/// In seconds and nanoseconds.
pub fn time_of(clock: usize) -> [u64; 2] {
    let mut time = [0u64; 2];
    plain(SYS_CLOCK_GETTIME, [clock, time.as_mut_ptr() as usize, 0, 0]);
    time
}

/// Since the epoch, so that hosts can be compared.
pub fn nanoseconds() -> u64 {
    let [seconds, rest] = time_of(0);
    seconds.wrapping_mul(1_000_000_000).wrapping_add(rest)
}

#[cfg_attr(not(standalone), allow(dead_code))]
pub fn die(message: &[u8]) -> ! {
    plain(SYS_WRITE, [2, message.as_ptr() as usize, message.len(), 0]);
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

/// A C string on the stack. What does not fit is cut off.
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    pub fn join<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut text = [0; N];
        let bytes = parts.into_iter().flatten().take(N - 1);
        text.iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        Self(text)
    }
}

/// A loaded file. It stays loaded as long as code of it is running.
#[derive(Clone, Copy, PartialEq)]
pub struct Module(&'static CStr);

impl Module {
    pub fn is_program(self) -> bool {
        self.0.is_empty()
    }

    /// Whether its file name begins with one of `names`.
    pub fn is(self, names: &[&str]) -> bool {
        let file = self.0.to_bytes().rsplit(|&byte| byte == b'/').next();
        names
            .iter()
            .any(|name| file.unwrap_or_default().starts_with(name.as_bytes()))
    }
}

/// The first loaded file that `wanted` accepts.
pub fn find_module<F: FnMut(Module, &LoadedModule) -> bool>(wanted: F) -> Option<Module> {
    extern "C" fn visit(module: &LoadedModule, _: usize, visitor: &mut Visitor) -> c_int {
        (visitor.1)(visitor.0, module).into()
    }
    extern "C" fn test<F: FnMut(Module, &LoadedModule) -> bool>(
        search: *mut c_void,
        loaded: &LoadedModule,
    ) -> bool {
        // SAFETY: this is the pair that is made below, and the loader's names are C strings.
        let ((wanted, found), name) = unsafe {
            (
                &mut *search.cast::<(F, Option<Module>)>(),
                CStr::from_ptr(loaded.name),
            )
        };
        *found = Some(Module(name)).filter(|&module| wanted(module, loaded));
        found.is_some()
    }
    let mut search = (wanted, None::<Module>);
    // SAFETY: the visitor outlives the call.
    unsafe { dl_iterate_phdr(visit, &mut Visitor((&raw mut search).cast(), test::<F>)) };
    search.1
}

pub fn loads() -> u64 {
    let mut loads = 0;
    find_module(|_, loaded| {
        loads = loaded.loads;
        true
    });
    loads
}

/// Returns once no other thread is loading a file.
pub fn await_loader() {
    // SAFETY: it takes the loader's lock, finds nothing, and sets no error.
    unsafe { dladdr(0, &mut [0; 4]) };
}

impl Segment {
    pub fn is_code(&self) -> bool {
        self.flags & PF_X != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags & PF_W != 0
    }
}

impl LoadedModule {
    pub fn segments(&self) -> &[Segment] {
        // SAFETY: the loader gives this many program headers.
        unsafe { core::slice::from_raw_parts(self.segments, self.count.into()) }
    }

    pub fn range(&self, segment: &Segment) -> core::ops::Range<usize> {
        let start = self.bias.wrapping_add(segment.address);
        start..start.wrapping_add(segment.size)
    }

    pub fn range_of(&self, kind: u32) -> Option<core::ops::Range<usize>> {
        let segment = self.segments().iter().find(|segment| segment.kind == kind);
        segment.map(|segment| self.range(segment))
    }

    pub fn segment_with(&self, address: usize) -> Option<&Segment> {
        (self.segments().iter())
            .find(|segment| segment.kind == PT_LOAD && self.range(segment).contains(&address))
    }
}

pub fn module_of(address: usize) -> Option<Module> {
    find_module(|_, loaded| loaded.segment_with(address).is_some())
}

pub const MPI_LIBRARIES: [&str; 6] = [
    "libmpi.",
    "libmpi-",
    "libmpich.",
    "libmpi_cray",
    "libmpi_gnu",
    "libmpi_intel",
];

/// The function that would be used without the recorder, even if it was loaded privately.
pub fn next_symbol(name: &[&str]) -> Option<usize> {
    symbol(RTLD_NEXT, name).or_else(|| {
        let (own, mut found) = (next_symbol as *const () as usize, None);
        find_module(|_, loaded| {
            let tables = Tables::of(loaded).filter(|_| loaded.segment_with(own).is_none());
            found = tables.and_then(|tables| tables.definition(name));
            found.is_some()
        });
        Some(found.filter(|found| found.is_function)?.address)
    })
}

/// From the program, or a library that was not loaded privately.
pub fn global_symbol(name: &str) -> Option<usize> {
    symbol(null_mut(), &[name])
}

fn symbol(scope: *mut c_void, name: &[&str]) -> Option<usize> {
    let name = Text::<64>::join(name.iter().map(|part| part.as_bytes()));
    // SAFETY: the name is terminated, and the scope is one of the loader's pseudo-handles.
    let found = unsafe { dlsym(scope, name.0.as_ptr()) };
    // SAFETY: it only clears our failed look-up, which the program must not find.
    unsafe { dlerror() };
    Some(found).filter(|&found| found != 0)
}
