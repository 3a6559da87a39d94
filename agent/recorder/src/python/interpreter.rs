//! The interpreter's version, its objects' fields, and its C API, which is looked up by name.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

use whyhang_recorder_abi::python::layout::CPythonLayout;

use crate::sys::{self, Pointer};

pub fn field<T: Copy + Default>(object: usize, offset: u64) -> T {
    Pointer(object).add(offset as usize).read()
}

fn has_symbol(name: &str) -> bool {
    sys::global_symbol(name).is_some()
}

/// The 12 of 3.12.
pub fn minor_version() -> Option<u8> {
    match sys::global_symbol("Py_Version") {
        Some(version) => CPythonLayout::minor_of(field(version, 0)),
        None if has_symbol("Py_NewRef") => Some(10),
        None => has_symbol("PyCMethod_New").then_some(9),
    }
}

/// None for an interpreter whose structures are not known.
pub fn layout() -> Option<CPythonLayout> {
    let (minor, runtime) = (minor_version()?, sys::global_symbol("_PyRuntime")?);
    let layout = CPythonLayout::of(minor, |word| Some(field(runtime, 8 * word as u64)))?;
    (minor > 12 || !has_symbol("_Py_ForgetReference")).then_some(())?;
    // A fork of CPython may have other structures, and a wrong read would end the rank.
    let state = call("PyGILState_GetThisThreadState", [])?;
    (field::<usize>(state, layout.pthread) == sys::pthread_self()).then_some(layout)
}

/// Something if this thread holds it, and has no exception pending.
pub fn holds_gil() -> Option<()> {
    (call("Py_IsInitialized", [])? as c_int != 0).then_some(())?;
    let running = call("PyThreadState_GetUnchecked", [])
        .or_else(|| call("_PyThreadState_UncheckedGet", []))?;
    let holds_gil = running != 0 && running == call("PyGILState_GetThisThreadState", [])?;
    (holds_gil && call("PyErr_Occurred", [])? == 0).then_some(())
}

#[repr(C)]
pub struct PyMethodDef(
    pub *const c_char,
    pub extern "C" fn(usize, usize) -> usize,
    pub c_int,
    pub usize,
);

// SAFETY: it is never written.
unsafe impl Sync for PyMethodDef {}

/// Calls a function of Python's C API with up to three words. None if the process lacks it.
pub fn call<const N: usize>(name: &str, arguments: [usize; N]) -> Option<usize> {
    let [a, b, c] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: each caller passes what that function takes, and holds the GIL if it must.
    let function: unsafe extern "C" fn(usize, usize, usize, ...) -> usize =
        unsafe { core::mem::transmute(sys::global_symbol(name)?) };
    // SAFETY: as above. A variadic one finds the null that ends its list.
    Some(unsafe { function(a, b, c, 0usize) })
}

/// A reference that is ours to give back.
pub struct PyReference(pub usize);

impl PyReference {
    pub fn from_call<const N: usize>(function: &str, arguments: [usize; N]) -> Option<Self> {
        call(function, arguments).filter(|&it| it != 0).map(Self)
    }

    pub fn of_sys(name: &CStr) -> Option<Self> {
        Self::share(call("PySys_GetObject", [name.as_ptr() as usize])?)
    }

    pub fn share(borrowed: usize) -> Option<Self> {
        (borrowed != 0).then_some(())?;
        call("Py_IncRef", [borrowed]).map(|_| Self(borrowed))
    }

    /// A class such as `PyExc_OSError`.
    pub fn exception_class(symbol: &str) -> Option<Self> {
        Self::share(field(sys::global_symbol(symbol)?, 0))
    }

    pub fn class(&self) -> Option<Self> {
        Self::from_call("PyObject_Type", [self.0])
    }

    pub fn is_exactly(&self, class: &str) -> bool {
        (self.class()).is_some_and(|own| Some(own.0) == sys::global_symbol(class))
    }

    pub fn is_a(&self, class: &Self) -> bool {
        let answer = (self.class()).and_then(|own| call("PyType_IsSubtype", [own.0, class.0]));
        answer.is_some_and(|answer| answer as c_int != 0)
    }

    /// Whether `str` and `repr` of it are the interpreter's own work.
    pub fn is_built_in_scalar(&self) -> bool {
        let classes = [
            "PyUnicode_Type",
            "PyLong_Type",
            "PyFloat_Type",
            "PyBool_Type",
        ];
        classes.iter().any(|class| self.is_exactly(class)) || self.is_none()
    }

    pub fn is_none(&self) -> bool {
        Some(self.0) == sys::global_symbol("_Py_NoneStruct")
    }

    /// With up to two arguments.
    pub fn call<const N: usize>(&self, arguments: [usize; N]) -> Option<Self> {
        let [a, b] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        Self::from_call("PyObject_CallFunctionObjArgs", [self.0, a, b])
    }

    pub fn number(&self, name: &CStr) -> Option<usize> {
        call("PyLong_AsSsize_t", [self.get(name)?.0]).filter(|&it| it as isize >= 0)
    }

    pub fn get(&self, name: &CStr) -> Option<Self> {
        Self::from_call("PyObject_GetAttrString", [self.0, name.as_ptr() as usize])
    }
}

impl Drop for PyReference {
    fn drop(&mut self) {
        call("Py_DecRef", [self.0]);
    }
}
