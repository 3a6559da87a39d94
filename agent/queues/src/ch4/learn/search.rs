//! Copies of a calibration rank's memory, in which fields are found by their known values.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::gap::CalibrationProblem;
use whyhang_target::memory::Memory;

use crate::calibration::{CalibrationJob, not_found};
use crate::ch4::layout::target;
use crate::ch4::pool::PoolLayout;
use crate::ch4::target::Target;

pub type Result<T> = std::result::Result<T, CalibrationProblem>;

/// MPICH has 4 MiB. A program that is linked statically may have any amount.
const MAX_VARIABLE_BYTES: u64 = 64 << 20;

/// Most variables are zero and stay so, and are skipped in pieces of this size.
const CHUNK_BYTES: usize = 512;

/// One rank of a calibration job.
pub struct Subject {
    pub space: AddressSpace,
    pub library: MpiLibrary,
}

/// A copy of an object, or of all variables.
#[derive(Clone)]
pub struct Object {
    pub address: u64,
    bytes: Vec<u8>,
}

impl Subject {
    pub fn of(job: &CalibrationJob, rank: usize) -> Result<Self> {
        let space = job.space(rank)?;
        let library = MpiLibrary::of(&space).ok_or_else(|| not_found("MPI_Init"))?;
        Ok(Self { space, library })
    }

    pub fn target(&self) -> Target<'_, impl Memory> {
        target(&self.space.memory, &self.space, &self.library)
    }

    /// Shorter, if not all of it can be read.
    pub fn copy(&self, address: u64, length: impl Into<u64>) -> Object {
        let bytes = self.space.memory.bytes(address, length.into() as usize);
        Object { address, bytes }
    }

    /// Its address is a link-time one, and a multiple of 8.
    pub fn variables(&self) -> Result<Object> {
        let range = (self.library.binary.elf.writable()).ok_or_else(|| not_found(".bss"))?;
        let address = range.start.next_multiple_of(8);
        let length = range.end.saturating_sub(address).min(MAX_VARIABLE_BYTES);
        let copy = self.copy(self.library.bias.wrapping_add(address), length);
        Ok(Object { address, ..copy })
    }

    /// `handle` is as the calibration job returns it: an `int`, or the address of one.
    pub fn object(&self, pool: &PoolLayout, handle: u64) -> Result<Object> {
        let handle = match self.library.abi {
            Abi::Standard => self.target().int(handle, 0).unwrap_or(0).cast_unsigned(),
            _ => handle as u32,
        };
        let objects = pool.read(&self.target()).ok();
        let address = objects.and_then(|objects| objects.object(handle));
        let object = address.map(|address| self.copy(address, pool.object_size));
        (object.filter(|it| it.int(0) == Some(handle as i32)))
            .ok_or_else(|| not_found("MPIR_Object_alloc_t"))
    }
}

impl Object {
    fn array<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let rest = self.bytes.get(usize::try_from(offset).ok()?..)?;
        rest.first_chunk().copied()
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }

    pub fn int(&self, offset: u64) -> Option<i32> {
        self.array(offset).map(i32::from_le_bytes)
    }

    pub fn context_id(&self, offset: u64, is_wide: bool) -> Option<u32> {
        match is_wide {
            true => self.array(offset).map(u32::from_le_bytes),
            false => Some(u16::from_le_bytes(self.array(offset)?).into()),
        }
    }

    /// Those of all fields with this alignment.
    pub fn offsets(&self, alignment: usize) -> impl Iterator<Item = u64> + Clone + use<> {
        (0..self.bytes.len() as u64).step_by(alignment)
    }

    /// The offsets at which it has `value`, and that are multiples of `alignment`.
    pub fn find(&self, value: &[u8], alignment: usize) -> Vec<u64> {
        let found = memchr::memmem::find_iter(&self.bytes, value);
        let aligned = found.filter(|offset| offset % alignment == 0);
        aligned.map(|offset| offset as u64).collect()
    }

    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    /// Those that are not zero, each with its offset.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        let zeros = [0; CHUNK_BYTES];
        let chunks = (0..)
            .step_by(CHUNK_BYTES)
            .zip(self.bytes.chunks(CHUNK_BYTES));
        let chunks = chunks.filter(move |(_, chunk)| *chunk != zeros);
        let offsets =
            chunks.flat_map(|(start, chunk)| (start..start + chunk.len() as u64).step_by(8));
        offsets.filter_map(|offset| Some((offset, self.word(offset).filter(|&it| it != 0)?)))
    }

    /// The offsets of the `int`s that are not the same in `later`.
    pub fn differences(&self, later: &Self) -> impl Iterator<Item = u64> {
        let pairs = (self.bytes.chunks(CHUNK_BYTES)).zip(later.bytes.chunks(CHUNK_BYTES));
        let starts = (0..)
            .step_by(CHUNK_BYTES)
            .zip(pairs)
            .filter(|(_, (a, b))| a != b);
        let offsets = starts.flat_map(|(start, _)| (start..start + CHUNK_BYTES as u64).step_by(4));
        offsets.filter(|&offset| self.int(offset) != later.int(offset))
    }

    pub fn pointers_to(&self, address: u64) -> Vec<u64> {
        self.find(&address.to_le_bytes(), 8)
    }
}

/// The first offset at which each object has its value. `part` names the field.
pub fn field<T: PartialEq + Copy>(
    part: &str,
    samples: &[(&Object, T)],
    alignment: usize,
    read: impl Fn(&Object, u64) -> Option<T>,
) -> Result<u64> {
    let fits = |&offset: &u64| samples.iter().all(|it| read(it.0, offset) == Some(it.1));
    (samples.first())
        .and_then(|(object, _)| object.offsets(alignment).find(fits))
        .ok_or_else(|| not_found(part))
}

pub fn int_field(part: &str, samples: &[(&Object, i32)]) -> Result<u64> {
    field(part, samples, 4, Object::int)
}

pub fn word_field(part: &str, samples: &[(&Object, u64)]) -> Result<u64> {
    field(part, samples, 8, Object::word)
}
