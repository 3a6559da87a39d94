//! The code that one rank has loaded.

use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::debug::LocationSpec;
use whyhang_protocol::RankProcess;
use whyhang_python::debugging::PythonProgram;

use crate::source::{ResolvedLocation, SourceIndex};

pub struct RankProgram {
    pub process: RankProcess,
    /// As of the last time that its libraries were read.
    pub space: AddressSpace,
    pub python: Option<Rc<PythonProgram>>,
    pub sources: Rc<SourceIndex>,
    /// `set print elements`. None is the default.
    pub print_elements: Option<u32>,
}

impl RankProgram {
    /// None unless the recorder can stop the rank at Python lines.
    pub fn trace_table(&self) -> Option<u64> {
        self.python.as_ref()?.trace_table(&self.space)
    }

    pub fn locate(&self, spec: &LocationSpec) -> Vec<ResolvedLocation> {
        self.sources.locate(&self.space, spec)
    }
}
