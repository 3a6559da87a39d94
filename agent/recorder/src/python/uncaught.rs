//! Keeping the exception of which a Python rank dies.
//!
//! mpi4py calls `MPI_Finalize` once the interpreter is torn down, when the exception is freed. So
//! an `atexit` handler copies it. It uses only calls that every Python 3 has, keeps no object
//! alive, and costs nothing until the program ends.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

use crate::layout::Table;
use crate::store::{Array, Zeroable};
use crate::sys;

const MAX_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 4096;
const NO_ARGUMENTS: c_int = 4;

/// Texts that each end in a zero: the class, the message, and then the function, path and line of
/// each entry of the traceback.
#[unsafe(no_mangle)]
static mut WHYHANG_UNCAUGHT: Table = Table {
    address: 0,
    length: 0,
};

/// A `PyMethodDef`.
#[repr(C)]
struct Method(*const c_char, extern "C" fn() -> usize, c_int, usize);

// SAFETY: it is never written.
unsafe impl Sync for Method {}
// SAFETY: it is a plain number.
unsafe impl Zeroable for u8 {}

static HANDLER: Method = Method(c"whyhang".as_ptr(), at_exit, NO_ARGUMENTS, 0);

/// Calls a function of Python's C API with up to three words. None if the process lacks it.
fn call<const N: usize>(name: &str, arguments: [usize; N]) -> Option<usize> {
    let [a, b, c] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: each use in this file passes what that function takes, and holds the GIL if it must.
    let function: unsafe extern "C" fn(usize, usize, usize, ...) -> usize =
        unsafe { core::mem::transmute(sys::global_symbol(name)?) };
    // SAFETY: as above. A variadic one finds the null that ends its list.
    Some(unsafe { function(a, b, c, 0usize) })
}

/// A reference that is ours to give back.
struct Object(usize);

impl Object {
    fn from<const N: usize>(function: &str, arguments: [usize; N]) -> Option<Self> {
        call(function, arguments).filter(|&it| it != 0).map(Self)
    }

    fn of_sys(name: &CStr) -> Option<Self> {
        let borrowed = call("PySys_GetObject", [name.as_ptr() as usize]).filter(|&it| it != 0)?;
        call("Py_IncRef", [borrowed]).map(|_| Self(borrowed))
    }

    fn get(&self, name: &CStr) -> Option<Self> {
        Self::from("PyObject_GetAttrString", [self.0, name.as_ptr() as usize])
    }

    /// Appends what `str` makes of it, or an empty text if that fails.
    fn write(&self, into: &mut Array<u8>) -> Option<()> {
        let text = Self::from("PyObject_Str", [self.0]);
        let bytes = (text.as_ref()).and_then(|text| call("PyUnicode_AsUTF8", [text.0]));
        let bytes = match bytes {
            // SAFETY: it is a C string that lives as long as `text`.
            Some(bytes @ 1..) => unsafe { CStr::from_ptr(bytes as *const c_char) }.to_bytes(),
            _ => call("PyErr_Clear", []).map(|_| &[][..])?,
        };
        let mut bytes = bytes.iter().take(MAX_FIELD_BYTES).chain(&[0]);
        bytes.try_for_each(|&byte| (into.len() < MAX_BYTES).then(|| into.push(byte))?)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        call("Py_DecRef", [self.0]);
    }
}

/// Does nothing unless Python has called `MPI_Init` and holds the GIL, as mpi4py does.
pub fn keep() -> Option<()> {
    (call("Py_IsInitialized", [])? as c_int != 0).then_some(())?;
    let running = call("PyThreadState_GetUnchecked", [])
        .or_else(|| call("_PyThreadState_UncheckedGet", []))?;
    let holds_gil = running != 0 && running == call("PyGILState_GetThisThreadState", [])?;
    (holds_gil && call("PyErr_Occurred", [])? == 0).then_some(())?;
    let register = || {
        let module = Object::from("PyImport_ImportModule", [c"atexit".as_ptr() as usize])?;
        let handler = Object::from("PyCFunction_NewEx", [&raw const HANDLER as usize])?;
        let register = module.get(c"register")?;
        Object::from("PyObject_CallFunctionObjArgs", [register.0, handler.0])
    };
    drop(register());
    call("PyErr_Clear", []).map(drop)
}

extern "C" fn at_exit() -> usize {
    if let Some(copy) = copy_exception() {
        let table = copy.table();
        copy.into_address();
        // SAFETY: it is written once, under the GIL. The length comes last, as it says that all is there.
        unsafe {
            (&raw mut WHYHANG_UNCAUGHT.address).write_volatile(table.address);
            (&raw mut WHYHANG_UNCAUGHT.length).write_volatile(table.length);
        }
    }
    call("PyErr_Clear", []);
    call("PyBool_FromLong", [0]).unwrap_or(0)
}

fn copy_exception() -> Option<Array<u8>> {
    let (mut copy, none) = (Array::EMPTY, sys::global_symbol("_Py_NoneStruct")?);
    (Object::of_sys(c"last_type")?.get(c"__name__")?).write(&mut copy)?;
    Object::of_sys(c"last_value")?.write(&mut copy)?;
    let mut entry = Object::of_sys(c"last_traceback")?;
    while entry.0 != none {
        let code = entry.get(c"tb_frame")?.get(c"f_code")?;
        let name = code.get(c"co_qualname").or_else(|| {
            call("PyErr_Clear", []);
            code.get(c"co_name")
        });
        name?.write(&mut copy)?;
        code.get(c"co_filename")?.write(&mut copy)?;
        entry.get(c"tb_lineno")?.write(&mut copy)?;
        entry = entry.get(c"tb_next")?;
    }
    Some(copy)
}
