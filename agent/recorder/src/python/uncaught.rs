//! Keeping the exception of which a Python rank dies.
//!
//! mpi4py calls `MPI_Finalize` once the interpreter is torn down, when the exception is freed. So
//! an `atexit` handler copies it. It keeps no object alive, and costs nothing until the program
//! ends.
//!
//! It must run none of the user's code, which might communicate. So it looks only into objects
//! whose exact type is built in, and reads as plain fields what a class could override or an audit
//! hook would be told of.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

use whyhang_recorder_abi::layout::RawArray;
use whyhang_recorder_abi::python::layout::raises_again;
use whyhang_recorder_arch as arch;
use whyhang_recorder_containers::Array;

use super::debugging;
use super::interpreter::{PyMethodDef, PyReference, call, field, holds_gil, minor_version};
use crate::sys;

const MAX_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 4096;
const NO_ARGUMENTS: c_int = 4;
const MAX_ARGUMENTS: usize = 4;

/// Offsets from the end of an object's header.
const TYPE_NAME: u64 = 8;
const TYPE_STR: u64 = 120;
const EXCEPTION_ARGUMENTS: u64 = 8;
const TRACEBACK_NEXT: u64 = 0;
const TRACEBACK_FRAME: u64 = 8;

/// Texts that each end in a zero: the class, the message, and then the function, path and line of
/// each entry of the traceback.
#[unsafe(no_mangle)]
static mut WHYHANG_UNCAUGHT: RawArray = RawArray {
    address: 0,
    length: 0,
};

static HANDLER: PyMethodDef = PyMethodDef(c"whyhang".as_ptr(), at_exit, NO_ARGUMENTS, 0);

impl PyReference {
    /// Appends a whole field. It is empty unless the object is a built-in scalar.
    fn write(&self, into: &mut Array<u8>) -> Option<()> {
        if self.is_built_in_scalar() {
            self.append_str(into)?;
        }
        append(b"\0", into)
    }

    /// Appends what `str` makes of it, or nothing if that fails.
    fn append_str(&self, into: &mut Array<u8>) -> Option<()> {
        let text = Self::from_call("PyObject_Str", [self.0]);
        let bytes = (text.as_ref()).and_then(|text| call("PyUnicode_AsUTF8", [text.0]));
        let bytes = match bytes {
            // SAFETY: it is a C string that lives as long as `text`.
            Some(bytes @ 1..) => unsafe { CStr::from_ptr(bytes as *const c_char) }.to_bytes(),
            _ => call("PyErr_Clear", []).map(|_| &[][..])?,
        };
        append(bytes, into)
    }
}

fn append(bytes: &[u8], into: &mut Array<u8>) -> Option<()> {
    let mut bytes = bytes.iter().take(MAX_FIELD_BYTES);
    bytes.try_for_each(|&byte| (into.len() < MAX_BYTES).then(|| into.push(byte))?)
}

/// Does nothing unless Python has called `MPI_Init` and holds the GIL, as mpi4py does.
pub fn keep() -> Option<()> {
    holds_gil()?;
    let register = || {
        let module =
            PyReference::from_call("PyImport_ImportModule", [c"atexit".as_ptr() as usize])?;
        let handler = PyReference::from_call("PyCFunction_NewEx", [&raw const HANDLER as usize])?;
        module.get(c"register")?.call([handler.0])
    };
    drop(register());
    call("PyErr_Clear", []).map(drop)
}

extern "C" fn at_exit(_: usize, _: usize) -> usize {
    if let Some(copy) = copy_exception() {
        let table = copy.as_raw();
        copy.into_address();
        // SAFETY: it is written once, under the GIL. The length comes last, as it says that all is
        // there.
        unsafe {
            (&raw mut WHYHANG_UNCAUGHT.address).write_volatile(table.address);
            arch::order_stores();
            (&raw mut WHYHANG_UNCAUGHT.length).write_volatile(table.length);
        }
        PyReference::of_sys(c"last_value").inspect(|it| debugging::report_uncaught(it.0));
    }
    call("PyErr_Clear", []);
    call("PyBool_FromLong", [0]).unwrap_or(0)
}

fn copy_exception() -> Option<Array<u8>> {
    let (value, first) = (
        PyReference::of_sys(c"last_value")?,
        PyReference::of_sys(c"last_traceback")?,
    );
    let base = PyReference::exception_class("PyExc_BaseException")?;
    (value.is_a(&base) && first.is_exactly("PyTraceBack_Type")).then_some(())?;
    let object = PyReference::share(sys::global_symbol("PyBaseObject_Type")?)?;
    let header = object.number(c"__basicsize__")? as u64;
    let frame_of =
        |entry: &PyReference| PyReference::share(field(entry.0, header + TRACEBACK_FRAME));
    has_ended(&frame_of(&first)?, &first)?.then_some(())?;

    let mut copy = Array::EMPTY;
    // SAFETY: a class's name is a C string that lives as long as the class, which `value` keeps.
    let name = unsafe { CStr::from_ptr(field::<usize>(value.class()?.0, header + TYPE_NAME) as _) };
    append(
        name.to_bytes().rsplit(|&byte| byte == b'.').next()?,
        &mut copy,
    )?;
    append(b"\0", &mut copy)?;
    append_message(&value, &base, header, &mut copy)?;
    append(b"\0", &mut copy)?;
    let mut next = Some(first);
    while let Some(entry) = next {
        let code = PyReference::from_call("PyFrame_GetCode", [frame_of(&entry)?.0])?;
        let name = code.get(c"co_qualname").or_else(|| {
            call("PyErr_Clear", []);
            code.get(c"co_name")
        });
        name?.write(&mut copy)?;
        code.get(c"co_filename")?.write(&mut copy)?;
        entry.get(c"tb_lineno")?.write(&mut copy)?;
        next = PyReference::share(field(entry.0, header + TRACEBACK_NEXT));
    }
    Some(copy)
}

/// Whether the exception was the end of its outermost frame. Test runners and consoles put
/// those that they have caught into `sys.last_value` too.
fn has_ended(frame: &PyReference, entry: &PyReference) -> Option<bool> {
    let last = frame.number(c"f_lasti")?;
    if last == entry.number(c"tb_lasti")? {
        return Some(true);
    }
    let bytecode = PyReference::from_call("PyFrame_GetCode", [frame.0])?.get(c"co_code")?;
    (last as isize + 2 <= call("PyBytes_Size", [bytecode.0])? as isize).then_some(())?;
    let instruction = field(call("PyBytes_AsString", [bytecode.0])?, last as u64);
    Some(raises_again(minor_version()?, instruction))
}

/// What `str` gives, where that is known to run none of the user's code. Else the scalar arguments.
fn append_message(
    value: &PyReference,
    base: &PyReference,
    header: u64,
    into: &mut Array<u8>,
) -> Option<()> {
    let tuple = PyReference::share(field(value.0, header + EXCEPTION_ARGUMENTS));
    let Some(tuple) = tuple.filter(|it| it.is_exactly("PyTuple_Type")) else {
        return Some(());
    };
    let count = call("PyTuple_Size", [tuple.0])?;
    let arguments =
        || (0..count).filter_map(|at| PyReference::share(call("PyTuple_GetItem", [tuple.0, at])?));
    let own_str: usize = field(value.class()?.0, header + TYPE_STR);
    let prints_as = |symbol| {
        let class = PyReference::exception_class(symbol).filter(|class| value.is_a(class));
        class.is_some_and(|class| field::<usize>(class.0, header + TYPE_STR) == own_str)
    };
    // An `OSError` goes on with its number, its text and two paths.
    let size = base.number(c"__basicsize__")? as u64;
    let mut details = (0..4).filter_map(|at| PyReference::share(field(value.0, size + 8 * at)));
    let is_built_in = prints_as("PyExc_BaseException")
        || prints_as("PyExc_KeyError")
        || (prints_as("PyExc_OSError") && details.all(|it| it.is_built_in_scalar()));
    if is_built_in && arguments().all(|it| it.is_built_in_scalar()) {
        return value.append_str(into);
    }
    let scalars = arguments()
        .filter(PyReference::is_built_in_scalar)
        .take(MAX_ARGUMENTS);
    scalars.enumerate().try_for_each(|(index, argument)| {
        append(if index > 0 { b", " } else { b"" }, into)?;
        argument.append_str(into)
    })
}
