//! The Python lines that have led to a call.
//!
//! mpi4py has released the GIL by then, so no call of Python's is allowed. But a thread's own
//! frames hold still while it is in MPI, and can be read. Only the thread that initialised MPI
//! does so: those of any other are freed under it when the interpreter shuts down.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::Range;

use whyhang_recorder_abi::python::layout::{CPythonLayout, OWNED_BY_C, PYTHON_SITE};
use whyhang_recorder_abi::python::lines::line_at;
use whyhang_recorder_arch::{order_stores, thread_pointer};
use whyhang_recorder_containers::{Array, hash_words};

use super::interpreter::{field, layout};
use crate::sys;

const MAX_SITES: usize = 8192;
const MAX_PROBES: usize = 16;
const MAX_CHARS: usize = 4096;

static mut INTERPRETER: Option<Interpreter> = None;
static mut SITE_CACHE: [CachedSite; MAX_SITES] = [CachedSite {
    key: [0; 5],
    line: [0; 2],
}; MAX_SITES];

struct Interpreter {
    layout: CPythonLayout,
    own_state: extern "C" fn() -> usize,
    state: usize,
    thread: usize,
    code: Range<usize>,
}

/// An instruction, with what tells its code from later code at the same address.
#[derive(Clone, Copy)]
struct CachedSite {
    key: [usize; 5],
    /// Its site and its digest. Zeros for a frame that has no line.
    line: [u64; 2],
}

pub fn begin() -> Option<()> {
    let layout = layout().filter(|it| !it.free_threaded)?;
    let runtime = sys::global_symbol("_PyRuntime")?;
    // SAFETY: that is its type, and it needs no GIL.
    let own_state: extern "C" fn() -> usize =
        unsafe { core::mem::transmute(sys::global_symbol("PyGILState_GetThisThreadState")?) };
    let (state, thread) = (own_state(), thread_pointer());
    let code = sys::span_of(|_, loaded| loaded.contains(runtime));
    // SAFETY: it is written once, in `MPI_Init`, when no other thread is in the recorder.
    unsafe {
        INTERPRETER = Some(Interpreter {
            layout,
            own_state,
            state,
            thread,
            code,
        });
    }
    Some(())
}

#[inline(always)]
fn interpreter() -> Option<&'static Interpreter> {
    let python = &raw const INTERPRETER;
    // SAFETY: see `begin`.
    unsafe { (*python).as_ref() }
}

/// Whether the process has a Python whose frames can be read.
#[inline(always)]
pub fn is_running() -> bool {
    interpreter().is_some()
}

pub fn is_interpreter(address: u64) -> bool {
    interpreter().is_some_and(|python| python.code.contains(&(address as usize)))
}

/// The site and the digest of each of the thread's lines, innermost first, as far as they fit.
pub fn lines(buffer: &mut [[u64; 2]]) -> &[[u64; 2]] {
    // The state is gone once the interpreter is.
    let is_own = |python: &&Interpreter| {
        thread_pointer() == python.thread && (python.own_state)() == python.state
    };
    let Some(python) = interpreter().filter(is_own) else {
        return &[];
    };
    let layout = &python.layout;
    let holder = match (layout.minor, layout.c_frames) {
        (11 | 12, Some((innermost, _))) => field(python.state, innermost),
        _ => python.state,
    };
    let link = |from, offset| Some(field::<usize>(from, offset)).filter(|&frame| frame != 0);
    let frames = core::iter::successors(link(holder, layout.current_frame), |&frame| {
        link(frame, layout.frame.previous)
    });
    let lines = (frames.take(2 * buffer.len()))
        .filter(|&frame| layout.frame.owner.map_or(0, |at| field::<u8>(frame, at)) < OWNED_BY_C)
        .filter_map(|frame| line_of(layout, frame));
    let mut count = 0;
    for (place, line) in buffer.iter_mut().zip(lines) {
        (*place, count) = (line, count + 1);
    }
    &buffer[..count]
}

fn line_of(layout: &CPythonLayout, frame: usize) -> Option<[u64; 2]> {
    let code = field::<usize>(frame, layout.frame.code) & !3;
    let offset = match layout.minor {
        9 => field::<i32>(frame, layout.frame.instruction) as usize,
        10 => (field::<i32>(frame, layout.frame.instruction) as usize).wrapping_mul(2),
        _ => field::<usize>(frame, layout.frame.instruction)
            .wrapping_sub(code.wrapping_add(layout.code.bytecode as usize)),
    };
    let fields = [layout.code.name, layout.code.path, layout.code.line_table];
    let [name, path, table] = fields.map(|at| field::<usize>(code, at));
    let key = [code, offset, name, path, table];
    let start = (code ^ offset << 4).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    let known = &raw mut SITE_CACHE;
    // SAFETY: only one thread gets here, and nothing below calls MPI.
    let known = unsafe { &mut *known };
    let index = (start..start + MAX_PROBES)
        .map(|index| index % MAX_SITES)
        .find(|&index| known[index].key[0] == 0 || known[index].key == key)?;
    let entry = known.get_mut(index)?;
    if entry.key[0] == 0 {
        let line = describe(layout, key).unwrap_or_default();
        *entry = CachedSite { key, line };
    }
    Some(entry.line).filter(|line| line[0] != 0)
}

#[cold]
fn describe(
    layout: &CPythonLayout,
    [code, offset, name, path, table]: [usize; 5],
) -> Option<[u64; 2]> {
    // The frame through which `__init__` returns has its name for a path.
    (name != path).then_some(())?;
    let bytes = table.wrapping_add(layout.header as usize + 16) as *const u8;
    // SAFETY: it is the `bytes` object of a code that is running.
    let table = unsafe { core::slice::from_raw_parts(bytes, field(table, layout.header)) };
    let first = field(code, layout.code.first_line);
    let line = line_at(layout.minor, table, first, offset as u64)?;
    let mut text = Array::EMPTY;
    line.to_le_bytes()
        .into_iter()
        .try_for_each(|byte| text.push(byte))?;
    append(layout, name, &mut text)?;
    append(layout, path, &mut text)?;
    let digest = hash_words(text.iter().map(|&byte| byte.into()));
    order_stores();
    Some([PYTHON_SITE | text.into_address(), digest])
}

/// The line, the function and the path of a site from `lines`. None for any other site.
pub fn described_line(site: u64) -> Option<(u32, &'static [u8], &'static [u8])> {
    let text = (site & PYTHON_SITE != 0).then_some((site ^ PYTHON_SITE) as *const u8)?;
    // SAFETY: `describe` has laid it out so, and it is never freed.
    unsafe {
        let function = CStr::from_ptr(text.add(4).cast()).to_bytes();
        let path = CStr::from_ptr(text.add(5 + function.len()).cast()).to_bytes();
        Some((
            u32::from_le_bytes(text.cast::<[u8; 4]>().read()),
            function,
            path,
        ))
    }
}

/// Adds a `str` as UTF-8, and a zero.
fn append(layout: &CPythonLayout, string: usize, text: &mut Array<u8>) -> Option<()> {
    let (width, offset) = layout.compact_text(field(string, layout.header + 16))?;
    for index in 0..field::<usize>(string, layout.header).min(MAX_CHARS) {
        let at = offset + (index * width) as u64;
        let point = match width {
            1 => field::<u8>(string, at).into(),
            2 => field::<u16>(string, at).into(),
            _ => field::<u32>(string, at),
        };
        let (character, mut buffer) = (char::from_u32(point), [0; 4]);
        let encoded = character
            .unwrap_or(char::REPLACEMENT_CHARACTER)
            .encode_utf8(&mut buffer);
        encoded.bytes().try_for_each(|byte| text.push(byte))?;
    }
    text.push(0)
}
