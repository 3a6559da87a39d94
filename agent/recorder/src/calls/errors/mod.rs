//! Holding a rank at an MPI error that its handler would end the job for.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CreatedObject, ObjectKind};

use super::call::MpiCall;

impl MpiCall<'_> {
    pub fn set_errhandler(&mut self, _kind: ObjectKind) -> c_int {
        self.run()
    }

    pub fn get_errhandler(&mut self, _kind: ObjectKind) -> c_int {
        self.run()
    }

    /// For the object that the call has just made, at this position of its arguments.
    pub fn watch_errors_of_created(&mut self, _product: CreatedObject, _at: usize) {}
}

/// Called once the library has been loaded, and before any of its code has run.
pub fn watch_fatal_errors(_library: &crate::sys::DynamicTables) {}
