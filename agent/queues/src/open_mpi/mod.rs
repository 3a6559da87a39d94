//! What is the same in Open MPI whichever pml it runs on: its state, and its communicators.

mod communicators;
mod han;
mod layout;

use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

pub use self::communicators::{CommunicatorTable, TableEntry};
pub use self::layout::CommunicatorLayout;

/// `mca_component_name`, in every release since 1.0.
const COMPONENT_NAME: u64 = 84;
/// `cls_sizeof` of `opal_class_t`.
pub const CLASS_SIZE: u64 = 56;
/// Values of `ompi_mpi_state`. Those between them are the steps of `MPI_Finalize`.
const INITIALIZED: i32 = 2;
const FINALIZED: i32 = 5;

/// A rank's memory, and the addresses of its library's variables.
pub struct OpenMpiRank<'a, M> {
    pub memory: &'a M,
    pub symbol: &'a dyn Fn(&str) -> Option<u64>,
}

impl<M: Memory> OpenMpiRank<'_, M> {
    /// The name of the selected pml.
    pub fn pml(&self) -> Result<String, QueueReason> {
        let component = (self.symbol)("mca_pml_base_selected_component");
        let component = component.ok_or(QueueReason::NotOpenMpi)?;
        let name = (self.memory).string(component.wrapping_add(COMPONENT_NAME), 64);
        let is_running = (self.state()).is_none_or(|it| (INITIALIZED..FINALIZED).contains(&it));
        match is_running && !name.is_empty() {
            true => Ok(name),
            false => Err(QueueReason::MpiNotInitialized),
        }
    }

    pub fn is_finalizing(&self) -> bool {
        self.state().is_some_and(|state| state > INITIALIZED)
    }

    fn state(&self) -> Option<i32> {
        self.int((self.symbol)("ompi_mpi_state")?, 0)
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.word(base.wrapping_add(offset))
    }

    fn int(&self, base: u64, offset: u64) -> Option<i32> {
        let bytes = self.memory.array(base.wrapping_add(offset));
        bytes.map(i32::from_le_bytes)
    }
}
