//! The handles of the predefined reductions, which differ between libraries and between ranks.

use whyhang_recorder_abi::layout::REDUCTIONS;
use whyhang_recorder_abi::standard;

use crate::library::{AbiFamily, MpiAbi, find_library};
use crate::sys;

/// Both follow the order of `REDUCTIONS`.
const MPICH_FIRST_HANDLE: u64 = 0x5800_0001;
const OPEN_MPI_SYMBOLS: [&str; REDUCTIONS.len()] = [
    "ompi_mpi_op_max",
    "ompi_mpi_op_min",
    "ompi_mpi_op_sum",
    "ompi_mpi_op_prod",
    "ompi_mpi_op_land",
    "ompi_mpi_op_band",
    "ompi_mpi_op_lor",
    "ompi_mpi_op_bor",
    "ompi_mpi_op_lxor",
    "ompi_mpi_op_bxor",
    "ompi_mpi_op_minloc",
    "ompi_mpi_op_maxloc",
    "ompi_mpi_op_replace",
    "ompi_mpi_op_no_op",
];

pub struct Reductions([u64; REDUCTIONS.len()]);

impl Reductions {
    pub const UNKNOWN: Self = Self([u64::MAX; _]);

    pub fn of(abi: &MpiAbi) -> Self {
        match abi.family {
            AbiFamily::Mpich => Self(core::array::from_fn(|at| MPICH_FIRST_HANDLE + at as u64)),
            AbiFamily::OpenMpi => Self::of_open_mpi(),
            AbiFamily::Standard => Self(standard::REDUCTIONS),
        }
    }

    fn of_open_mpi() -> Self {
        Self(OPEN_MPI_SYMBOLS.map(|name| {
            // The program may have a copy of it, which is then the one in use.
            let own = || find_library(|library| Some(library.definition(&[name])?.address));
            (sys::global_symbol(name).or_else(own)).map_or(u64::MAX, |address| address as u64)
        }))
    }

    /// Its index in `REDUCTIONS` plus one, or zero for one of the program's.
    #[inline(always)]
    pub fn number(&self, handle: u64) -> u8 {
        let index = self.0.iter().position(|&known| known == handle);
        index.map_or(0, |index| index as u8 + 1)
    }
}
