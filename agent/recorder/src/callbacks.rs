//! The program's code that MPI calls back: telling its calls from the library's own, and knowing
//! when `MPI_Finalize` has run the last of it.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_abi::layout::RecordHeader;

use crate::abi::{Abi, Ask};
use crate::elf::Tables;
use crate::entry::Spelling;
use crate::sys::{self, LoadedModule};
use crate::thread;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// How many of our attributes `MPI_Finalize` has yet to delete.
static ATTRIBUTES: AtomicU32 = AtomicU32::new(0);

/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, the newest first. So one
/// that is set before the program can set any is deleted after all of its callbacks have returned.
/// MPICH goes on to those of `MPI_COMM_WORLD`; Open MPI waits for all ranks first.
pub fn watch_finalize(abi: &Abi) {
    let communicators = [abi.own, abi.world];
    let watched = &communicators[..if abi.is_open_mpi() { 1 } else { 2 }];
    let (copy, delete) = (never_copy as *const (), note_deleted as *const ());
    let mut key: c_int = 0;
    let words = [copy as usize, delete as usize, &raw mut key as usize, 0];
    if abi.function(Ask::CreateKey).with(words) == 0 {
        ATTRIBUTES.store(watched.len() as u32, SeqCst);
        for &communicator in watched {
            (abi.function(Ask::SetAttribute)).with([communicator as usize, key as usize, 0]);
        }
        abi.function(Ask::FreeKey).with([&raw mut key as usize]);
    }
}

pub fn have_run() -> bool {
    ATTRIBUTES.load(SeqCst) == 0
}

extern "C" fn never_copy(
    _: usize,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    flag: &mut c_int,
) -> c_int {
    *flag = 0;
    0
}

extern "C" fn note_deleted(_: usize, _: c_int, _: usize, _: usize) -> c_int {
    if ATTRIBUTES.fetch_sub(1, SeqCst) == 1 && thread::has_flag(RecordHeader::FINALIZING) {
        thread::raise_flag(RecordHeader::PAST_CALLBACKS);
    }
    0
}

/// Whether the MPI library itself has called the recorder from this place.
///
/// A callback that ends in an MPI call jumps there, so its return address is in the library too.
/// But the library has then called a pointer, and not one of our functions by its name.
pub fn is_librarys_call(return_address: usize) -> bool {
    let init = Spelling::profiling(CallId::Init).original().address();
    let mut callee = None;
    let caller = sys::find_module(|file, loaded| {
        let is_caller = loaded.segment_with(return_address).is_some();
        if is_caller && (loaded.segment_with(init).is_some() || is_component(file, loaded)) {
            callee = bound_callee(loaded, return_address);
        }
        is_caller
    });
    let recorder = sys::module_of(is_librarys_call as *const () as usize);
    caller == recorder || callee.and_then(sys::module_of) == recorder
}

/// Neither sign is enough: a program's library may have such a name, and Open MPI's Fortran
/// bindings, which make the program's calls, use its internals too.
fn is_component(file: sys::Module, module: &LoadedModule) -> bool {
    let uses_internals = |it: Tables| it.references().any(|used| used.name.starts_with(b"opal_"));
    file.is(&["mca_", "libmca_"]) && Tables::of(module).is_some_and(uses_internals)
}

/// What the loader has bound to the call that ends at `return_address`.
fn bound_callee(module: &LoadedModule, return_address: usize) -> Option<usize> {
    let relative =
        |end: usize, offset: [u8; 4]| end.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    let entry = match read(module, return_address.wrapping_sub(6))? {
        [0xff, 0x15, a, b, c, d] => relative(return_address, [a, b, c, d]),
        [_, 0xe8, a, b, c, d] => {
            let stub = relative(return_address, [a, b, c, d]);
            let code: [u8; 11] = read(module, stub)?;
            let rest = code.strip_prefix(ENDBR64).unwrap_or(&code);
            let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
            let &[0xff, 0x25, a, b, c, d, ..] = rest else {
                return None;
            };
            relative(stub + code.len() - rest.len() + 6, [a, b, c, d])
        }
        _ => return None,
    };
    read(module, entry).map(usize::from_le_bytes)
}

fn read<const N: usize>(module: &LoadedModule, address: usize) -> Option<[u8; N]> {
    let end = module.range(module.segment_with(address)?).end;
    // SAFETY: the bytes lie in one loaded segment.
    (end - address >= N).then(|| unsafe { (address as *const [u8; N]).read() })
}
