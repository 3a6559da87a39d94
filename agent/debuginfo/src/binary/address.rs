//! An address that is the same in every process that maps the binary.

use std::sync::Arc;

use whyhang_model::CodeAddress;

use super::Binary;
use crate::cfi::UnwindRule;
use crate::elf::FunctionSymbol;

/// A link-time address in a binary.
#[derive(Clone)]
pub struct BinaryAddress {
    pub binary: Arc<Binary>,
    pub offset: u64,
}

impl BinaryAddress {
    pub fn address(&self) -> CodeAddress {
        CodeAddress {
            module: self.binary.id,
            offset: self.offset,
        }
    }

    pub fn function(&self) -> Option<FunctionSymbol<'_>> {
        self.binary.symbols().function(self.offset)
    }

    pub(crate) fn unwind_rule(&self) -> Option<Arc<UnwindRule>> {
        self.binary.unwind_rule(self.offset)
    }

    /// The machine code from here on.
    pub fn code(&self) -> &[u8] {
        self.binary.elf.bytes_at(self.offset)
    }
}
