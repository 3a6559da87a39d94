//! The code that one rank has loaded.

use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::debug::LocationSpec;
use whyhang_protocol::RankProcess;

use crate::source::{ResolvedLocation, SourceIndex};

pub struct RankProgram {
    pub process: RankProcess,
    /// As of the last time that its libraries were read.
    pub space: AddressSpace,
    pub sources: Rc<SourceIndex>,
    /// `set print elements`. None is the default.
    pub print_elements: Option<u32>,
}

impl RankProgram {
    pub fn locate(&self, spec: &LocationSpec) -> Vec<ResolvedLocation> {
        self.sources.locate(&self.space, spec)
    }
}
