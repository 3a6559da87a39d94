//! What a queue library may ask of its debugger.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::{self, null_mut};
use std::rc::Rc;

use nix::libc;
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

use super::library::{Handle, OK, text};
use super::target::TargetRank;

const NOT_FOUND: c_int = 100;
/// A library that has read this often may be going round a list that changed under it.
const FETCHES_BEFORE_RECHECK: u64 = 1 << 22;

pub struct CallbackState<'a> {
    target: &'a TargetRank<'a>,
    pub image_info: Cell<*mut c_void>,
    pub process_info: Cell<*mut c_void>,
    /// The first type or field that was not found.
    pub missing: RefCell<Option<QueueReason>>,
    pub highest_failed_read: Cell<Option<u64>>,
    fetches: Cell<u64>,
    torn: Cell<bool>,
    types: RefCell<Vec<Rc<MqsType>>>,
}

struct MqsType {
    state: Handle,
    name: String,
    layout: Rc<StructLayout>,
}

impl<'a> CallbackState<'a> {
    pub fn new(target: &'a TargetRank<'a>) -> Self {
        Self {
            target,
            image_info: Cell::new(null_mut()),
            process_info: Cell::new(null_mut()),
            missing: RefCell::default(),
            highest_failed_read: Cell::new(None),
            fetches: Cell::new(0),
            torn: Cell::new(false),
            types: RefCell::default(),
        }
    }

    fn note_missing(&self, reason: QueueReason) {
        self.missing.borrow_mut().get_or_insert(reason);
    }
}

#[repr(C)]
pub struct BasicCallbacks {
    malloc: unsafe extern "C" fn(usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    print: extern "C" fn(*const c_char),
    error_string: extern "C" fn(c_int) -> *const c_char,
    put_image_info: extern "C" fn(&CallbackState, *mut c_void),
    get_image_info: extern "C" fn(&CallbackState) -> *mut c_void,
    put_process_info: extern "C" fn(&CallbackState, *mut c_void),
    get_process_info: extern "C" fn(&CallbackState) -> *mut c_void,
}

#[repr(C)]
pub struct ImageCallbacks {
    get_type_sizes: extern "C" fn(&CallbackState, &mut [c_int; 5]),
    find_function: extern "C" fn(&CallbackState, *const c_char, c_int, Option<&mut u64>) -> c_int,
    find_symbol: extern "C" fn(&CallbackState, *const c_char, Option<&mut u64>) -> c_int,
    find_type: extern "C" fn(&CallbackState, *const c_char, c_int) -> *const MqsType,
    field_offset: extern "C" fn(Option<&MqsType>, *const c_char) -> c_int,
    size_of: extern "C" fn(Option<&MqsType>) -> c_int,
}

#[repr(C)]
pub struct ProcessCallbacks {
    get_global_rank: extern "C" fn(&CallbackState) -> c_int,
    get_image: extern "C" fn(Handle) -> Handle,
    fetch_data: extern "C" fn(&CallbackState, u64, c_int, *mut u8) -> c_int,
    target_to_host: extern "C" fn(&CallbackState, *const u8, *mut u8, c_int),
}

/// Writes a closure as a C function.
macro_rules! c {
    (|$($argument:tt: $type:ty),*| $(-> $result:ty)? $body:block) => {{
        extern "C" fn callback($($argument: $type),*) $(-> $result)? $body
        callback
    }};
}

pub static BASIC: BasicCallbacks = BasicCallbacks {
    malloc: libc::malloc,
    free: libc::free,
    print: c!(|_: *const c_char| {}),
    error_string: c!(|_: c_int| -> *const c_char { c"not found in the target".as_ptr() }),
    put_image_info: c!(|state: &CallbackState, info: *mut c_void| { state.image_info.set(info) }),
    get_image_info: c!(|state: &CallbackState| -> *mut c_void { state.image_info.get() }),
    put_process_info: c!(|state: &CallbackState, info: *mut c_void| {
        state.process_info.set(info)
    }),
    get_process_info: c!(|state: &CallbackState| -> *mut c_void { state.process_info.get() }),
};

pub static IMAGE: ImageCallbacks = ImageCallbacks {
    // Open MPI's structure has two more sizes than the standard's, and fills them in itself.
    get_type_sizes: c!(|_: &CallbackState, sizes: &mut [c_int; 5]| { *sizes = [2, 4, 8, 8, 8] }),
    find_function: c!(|state: &CallbackState,
                       name: *const c_char,
                       _: c_int,
                       out: Option<&mut u64>|
     -> c_int { find_symbol(state, name, out) }),
    find_symbol,
    find_type,
    field_offset,
    size_of: c!(|of: Option<&MqsType>| -> c_int { of.map_or(0, |of| of.layout.size as c_int) }),
};

pub static PROCESS: ProcessCallbacks = ProcessCallbacks {
    get_global_rank: c!(|state: &CallbackState| -> c_int { state.target.request.rank.0 as c_int }),
    get_image: c!(|process: Handle| -> Handle { process }),
    fetch_data,
    target_to_host,
};

extern "C" fn find_symbol(
    state: &CallbackState,
    name: *const c_char,
    out: Option<&mut u64>,
) -> c_int {
    let Some(address) = state.target.symbol(&text(name)) else {
        return NOT_FOUND;
    };
    if let Some(out) = out {
        *out = address;
    }
    OK
}

extern "C" fn find_type(
    state: &CallbackState,
    name: *const c_char,
    _language: c_int,
) -> *const MqsType {
    let name = text(name);
    let Some(layout) = state.target.layout(&name) else {
        state.note_missing(QueueReason::MissingType { name });
        return ptr::null();
    };
    let found = Rc::new(MqsType {
        state: ptr::from_ref(state).cast(),
        name,
        layout,
    });
    state.types.borrow_mut().push(Rc::clone(&found));
    Rc::as_ptr(&found)
}

extern "C" fn field_offset(of: Option<&MqsType>, field: *const c_char) -> c_int {
    let (Some(of), field) = (of, text(field)) else {
        return -1;
    };
    of.layout
        .offsets
        .get(&field)
        .map(|&at| at as c_int)
        .unwrap_or_else(|| {
            // SAFETY: the state owns the type, so it is alive.
            let state = unsafe { &*of.state.cast::<CallbackState>() };
            state.note_missing(QueueReason::MissingField {
                type_name: of.name.clone(),
                field,
            });
            -1
        })
}

extern "C" fn fetch_data(
    state: &CallbackState,
    address: u64,
    length: c_int,
    out: *mut u8,
) -> c_int {
    let Ok(length @ 1..) = usize::try_from(length) else {
        return if length == 0 { OK } else { NOT_FOUND };
    };
    // SAFETY: the library passes a buffer of this length. It is filled before it is borrowed.
    let buffer = unsafe {
        out.write_bytes(0, length);
        std::slice::from_raw_parts_mut(out, length)
    };
    let fetches = state.fetches.replace(state.fetches.get() + 1);
    if fetches >= FETCHES_BEFORE_RECHECK
        && fetches.is_power_of_two()
        && !state.target.memory.is_unchanged()
    {
        state.torn.set(true);
    }
    // Zeros end any list.
    if state.torn.get() || state.target.memory.read(address, buffer) < length {
        state
            .highest_failed_read
            .set(state.highest_failed_read.get().max(Some(address)));
        return NOT_FOUND;
    }
    OK
}

extern "C" fn target_to_host(_: &CallbackState, from: *const u8, to: *mut u8, length: c_int) {
    // SAFETY: the library passes two buffers of this length. The byte order is ours already.
    unsafe { ptr::copy(from, to, length.max(0) as usize) };
}
