//! Calling the library directly, past the dispatcher.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CallId;

use crate::library::{MpiAbi, MpiSymbol};
use crate::record::{self, with_state};
use crate::sys::Function;

pub fn abi() -> &'static MpiAbi {
    &record::settings().expect("it is set before `begin`").abi
}

pub fn library(id: CallId) -> Function {
    MpiSymbol::profiling(id).original()
}

pub fn object_id(communicator: u64) -> Option<u64> {
    with_state(|state| Some(state.object(communicator).map(|object| object.id)))?
}

pub fn address<T>(place: &mut T) -> usize {
    place as *mut T as usize
}

pub fn checked(code: c_int) -> Result<(), c_int> {
    if code == 0 { Ok(()) } else { Err(code) }
}

pub fn out_of_memory() -> c_int {
    abi().other_error()
}
