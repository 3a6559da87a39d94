//! Functions that only carry a call from one part of a program to another, and that nobody wrote.

use super::frames::{FrameOwner, ShownFrame};

/// How their names begin: in Cython, pybind11, nanobind, Boost.Python, cffi, f2py and SWIG.
const BINDINGS: [&str; 13] = [
    "__Pyx_",
    "__pyx_",
    "pybind11::",
    "nanobind::",
    "boost::python::",
    "_cffi_",
    "f2py_",
    "f2pywrap",
    "fortran_call",
    SWIG_WRAPPER,
    "SWIG_",
    "Swig::",
    "SwigPy",
];
const SWIG_WRAPPER: &str = "_wrap_";

/// The same for what calls a function object or starts a thread in C++, after `std::`.
const INVOKERS: [&str; 13] = [
    "function<",
    "move_only_function<",
    "_Function_handler<",
    "__function::",
    "invoke",
    "__invoke",
    "_Bind",
    "_Mem_fn",
    "__bind",
    "thread::_State_impl",
    "thread::_Invoker",
    "__thread_",
    "__future_base::_Task_setter",
];

/// Leaves the frames that the user knows. `frames` run from outermost to innermost.
pub(super) fn remove(frames: &mut Vec<ShownFrame>) {
    for at in 1..frames.len() {
        if is_swig_proxy(&frames[at - 1], &frames[at]) && frames[..at - 1].iter().any(is_users) {
            frames[at - 1].owner = FrameOwner::Library;
        }
    }
    let last_known = frames.iter().rposition(ShownFrame::is_meaningful);
    let below = last_known.map_or(0, |at| at + 1);
    // Cython code that itself makes the call has no other frame.
    let cython = (frames[below..].iter_mut().rev())
        .find_map(|frame| Some((cython_function(frame.function?)?, frame)));
    let has_known = last_known.is_some() || cython.is_some();
    if let Some((name, frame)) = cython {
        // Its line is one of the generated C file.
        (frame.function, frame.source) = (Some(name), None);
        frame.owner = FrameOwner::Library;
    }
    // A thread's function may be inlined into what starts it, and the thread must stay in view.
    let kept = (frames.iter().rposition(ShownFrame::is_programs)).filter(|_| !has_known);
    let mut indexes = 0..;
    frames.retain(|frame| {
        let at = indexes.next();
        let is_noise = is_glue(frame) || (at < last_known && is_unnamed_extension(frame));
        !is_noise || at == kept
    });
}

pub(super) fn is_glue(frame: &ShownFrame) -> bool {
    let Some(name) = (frame.function).filter(|_| frame.is_programs() && !frame.is_python()) else {
        return false;
    };
    let is_in_library = frame.module.is_some_and(|file| file.contains(".so"));
    let is_invoker = |name: &str| INVOKERS.iter().any(|it| name.starts_with(it));
    (is_in_library && BINDINGS.iter().any(|it| name.starts_with(it)))
        || in_standard_library(name).is_some_and(is_invoker)
}

/// The rest of a name from the standard library of C++.
pub(super) fn in_standard_library(name: &str) -> Option<&str> {
    let namespaces = ["std::__1::", "std::", "__gnu_cxx::"];
    namespaces.iter().find_map(|it| name.strip_prefix(it))
}

/// The function that an OpenMP region was cut from; empty if the compiler does not say.
pub(super) fn around_region(name: &str) -> Option<&str> {
    let marks = ["._omp_fn.", ".omp_outlined", "..omp_par", ".omp_task_entry"];
    let (function, _) = marks.iter().find_map(|mark| name.split_once(mark))?;
    Some(function)
}

/// `assemble` for `__pyx_pf_8petsc4py_5PETSc_3Mat_86assemble`. Each scope comes after its length,
/// and the function after a serial number.
pub(super) fn cython_function(symbol: &str) -> Option<&str> {
    let kinds = ["__pyx_pw_", "__pyx_pf_", "__pyx_f_"];
    let mut rest = kinds.iter().find_map(|kind| symbol.strip_prefix(kind))?;
    loop {
        let name = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let length = rest[..rest.len() - name.len()].parse::<usize>().ok();
        match length.and_then(|length| name.get(length..)?.strip_prefix('_')) {
            Some(inner) if !inner.is_empty() => rest = inner,
            _ => return Some(name),
        }
    }
}

fn is_users(frame: &ShownFrame) -> bool {
    frame.owner == FrameOwner::User
}

fn is_unnamed_extension(frame: &ShownFrame) -> bool {
    let is_extension = |file: &str| file.contains(".cpython-") || file.contains(".abi3.");
    frame.function.is_none() && frame.module.is_some_and(is_extension)
}

/// SWIG writes a Python function for each wrapper, into a file among the user's own.
fn is_swig_proxy(caller: &ShownFrame, callee: &ShownFrame) -> bool {
    let wrapped = callee.function.and_then(|it| it.strip_prefix(SWIG_WRAPPER));
    let method = caller.function.and_then(|it| it.rsplit('.').next());
    let is_named_alike = |(wrapped, method): (&str, &str)| match method {
        "__init__" => wrapped.starts_with("new_"),
        _ => wrapped.ends_with(method),
    };
    caller.is_python() && wrapped.zip(method).is_some_and(is_named_alike)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cython_functions_lose_their_scopes_and_numbers() {
        for (symbol, name) in [
            ("__pyx_pf_8petsc4py_5PETSc_3Mat_86assemble", "assemble"),
            ("__pyx_pw_6solver_1swap_halo", "swap_halo"),
            ("__pyx_f_6solver_swap_halo", "swap_halo"),
            ("__pyx_pf_4mesh_4Grid_2__init__", "__init__"),
            ("__pyx_f_99999999999999999999999é", "é"),
        ] {
            assert_eq!(cython_function(symbol), Some(name));
        }
        assert_eq!(cython_function("__Pyx_PyObject_Call"), None);
    }
}
