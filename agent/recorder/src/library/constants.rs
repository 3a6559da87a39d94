//! The constants that only tracing needs.

use whyhang_recorder_abi::standard;

use super::abi::MpiAbi;
use super::lookup::AbiFamily;

pub struct Constants {
    pub any_tag: i32,
    /// `MPI_ROOT`.
    pub root: i32,
    pub mode_no_precede: i32,
    pub mode_no_succeed: i32,
    pub order_c: i32,
    pub distribute_block: i32,
    pub distribute_cyclic: i32,
    pub default_distribution: i32,
}

impl MpiAbi {
    #[inline(always)]
    pub fn constants(&self) -> &'static Constants {
        match self.family {
            AbiFamily::OpenMpi => &Constants {
                any_tag: -1,
                root: -4,
                mode_no_precede: 2,
                mode_no_succeed: 16,
                order_c: 0,
                distribute_block: 0,
                distribute_cyclic: 1,
                default_distribution: -1,
            },
            AbiFamily::Mpich => &Constants {
                any_tag: -1,
                root: -3,
                mode_no_precede: 8192,
                mode_no_succeed: 16384,
                order_c: 56,
                distribute_block: 121,
                distribute_cyclic: 122,
                default_distribution: -49767,
            },
            AbiFamily::Standard => &Constants {
                any_tag: standard::ANY_TAG,
                root: -4,
                mode_no_precede: 2048,
                mode_no_succeed: 16384,
                order_c: 12,
                distribute_block: 17,
                distribute_cyclic: 18,
                default_distribution: 19,
            },
        }
    }
}
