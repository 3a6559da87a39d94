//! The constants that each family of MPI libraries has in its public headers.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::Tag;
use whyhang_target::memory::Memory;

use super::signature::Language;
use super::{CommunicatorHandle, LocalRank};

/// Where an Open MPI datatype has its flags, the flag of a predefined one, and its size.
const OPEN_MPI_FLAGS: u64 = 16;
const OPEN_MPI_PREDEFINED: u8 = 2;
const OPEN_MPI_SIZE: u64 = 24;

/// By Fortran handle. Zero stands for a type without data, or one whose size is not fixed.
#[rustfmt::skip]
const OPEN_MPI_SIZES: [u8; 73] = [
    0, 1, 1, 0, 0, 1, 4, 4, 1, 2, 4, 8, 16, 4, 4, 8, 16, 8, 8, 8, 16, 32, 16, 8, 16, 8, 16, 32, 2, 1,
    2, 4, 8, 4, 1, 1, 1, 2, 2, 4, 4, 8, 8, 8, 8, 4, 8, 16, 8, 12, 20, 12, 8, 6, 1, 8, 16, 32, 1, 1,
    2, 2, 4, 4, 8, 8, 8, 8, 1, 8, 16, 32, 8,
];

/// A library, as the callers in one language see it.
#[derive(Clone, Copy)]
pub struct Constants<'a> {
    pub library: &'a MpiLibrary,
    pub language: Language,
}

impl Constants<'_> {
    pub fn handle_bits(self) -> u8 {
        match (self.library.abi, self.language) {
            (Abi::OpenMpi | Abi::Standard, Language::C) => 64,
            _ => 32,
        }
    }

    pub fn status_bytes(self) -> u8 {
        match self.library.abi {
            Abi::Mpich => 20,
            Abi::OpenMpi => 24,
            Abi::Standard => 32,
        }
    }

    /// None for a number that is no rank.
    pub fn rank(self, number: i32) -> Option<LocalRank> {
        let (any_source, null, root) = match self.library.abi {
            Abi::Mpich => (-2, -1, -3),
            Abi::OpenMpi => (-1, -2, -4),
            Abi::Standard => (-1, -3, -4),
        };
        match number {
            0.. => Some(LocalRank::Number(number.cast_unsigned())),
            _ if number == any_source => Some(LocalRank::Any),
            _ if number == null => Some(LocalRank::Null),
            _ => (number == root).then_some(LocalRank::Root),
        }
    }

    pub fn tag(self, number: i32) -> Option<Tag> {
        match (number, self.library.abi) {
            (0.., _) => Some(Tag::Value(number)),
            (-1, Abi::Mpich | Abi::OpenMpi) | (-2, Abi::Standard) => Some(Tag::Any),
            _ => None,
        }
    }

    pub fn communicator(self, handle: u64, space: &AddressSpace) -> Option<CommunicatorHandle> {
        let (world, own) = match (self.library.abi, self.language) {
            (Abi::Mpich, _) => (0x4400_0000, 0x4400_0001),
            (Abi::Standard, _) => (0x101, 0x102),
            (Abi::OpenMpi, Language::Fortran) => (0, 1),
            (Abi::OpenMpi, Language::C) => {
                let scope = space.scope(|file| file.name().starts_with("libmpi"));
                (scope.symbol("ompi_mpi_comm_world")).zip(scope.symbol("ompi_mpi_comm_self"))?
            }
        };
        Some(CommunicatorHandle {
            number: handle,
            is_fortran: self.language == Language::Fortran,
            is_world: handle == world,
            is_self: handle == own,
        })
    }

    /// In bytes, if the datatype is a predefined one.
    pub fn size_of(self, datatype: u64, memory: &impl Memory) -> Option<u64> {
        let size = match (self.library.abi, self.language) {
            (Abi::Mpich, _) if datatype >> 24 == 0x4c => datatype >> 8 & 0xff,
            (Abi::Mpich, _) => 0,
            (Abi::Standard, _) => standard_size(datatype),
            (Abi::OpenMpi, Language::Fortran) => (*OPEN_MPI_SIZES.get(datatype as usize)?).into(),
            (Abi::OpenMpi, Language::C) if self.library.is_open_source => {
                let [flags] = memory.array(datatype.checked_add(OPEN_MPI_FLAGS)?)?;
                let size = memory.word(datatype.checked_add(OPEN_MPI_SIZE)?)?;
                Some(size).filter(|_| flags & OPEN_MPI_PREDEFINED != 0)?
            }
            (Abi::OpenMpi, Language::C) => 0,
        };
        (1..=64).contains(&size).then_some(size)
    }
}

fn standard_size(datatype: u64) -> u64 {
    match datatype {
        // These have the logarithm of their size in three bits.
        0x240..=0x2ff => 1 << (datatype >> 3 & 7),
        0x207 | 0x21e | 0x238 | 0x239 => 1,
        0x208 | 0x20c => 2,
        0x209 | 0x20d | 0x210 | 0x218..=0x21a | 0x23c => 4,
        0x201..=0x203 | 0x20a | 0x20b | 0x20e | 0x20f | 0x212..=0x214 | 0x21b | 0x21c => 8,
        0x216 | 0x217 | 0x21d | 0x220 => 16,
        0x224 | 0x225 => 32,
        _ => 0,
    }
}
