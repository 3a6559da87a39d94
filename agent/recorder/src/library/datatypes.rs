//! Asking the library what a datatype is made of.

use whyhang_recorder_abi::standard;
use whyhang_recorder_containers::Array;

use super::abi::MpiAbi;
use super::lookup::{AbiFamily, MpiLibrary};
use super::queries::Query;
use crate::sys::{self, Function, Pointer};

/// The largest `MPI_MAX_OBJECT_NAME`.
pub const MAX_NAME_BYTES: usize = 128;
/// MPICH's pairs, from `MPI_FLOAT_INT` on, are predefined without being built in.
const MPICH_PAIRS: core::ops::RangeInclusive<u64> = 0x8c00_0000..=0x8c00_0004;

/// The constructor that made a datatype. Those that count in bytes have `in_bytes`.
#[derive(Clone, Copy, PartialEq)]
pub enum Combiner {
    Named,
    /// Made by `MPI_Type_create_f90_real` or its kin, and never freed.
    Fortran90,
    /// A duplicate, or one with new bounds.
    Same,
    Contiguous,
    Vector {
        in_bytes: bool,
    },
    Indexed {
        in_bytes: bool,
    },
    IndexedBlock {
        in_bytes: bool,
    },
    Struct,
    Subarray,
    Darray,
}

use Combiner::*;

/// From 0 in Open MPI, and from 1 in MPICH. The old forms for Fortran's integers are left out.
const CLASSIC_COMBINERS: [Option<Combiner>; 19] = [
    Some(Named),
    Some(Same),
    Some(Contiguous),
    Some(Vector { in_bytes: false }),
    None,
    Some(Vector { in_bytes: true }),
    Some(Indexed { in_bytes: false }),
    None,
    Some(Indexed { in_bytes: true }),
    Some(IndexedBlock { in_bytes: false }),
    None,
    Some(Struct),
    Some(Subarray),
    Some(Darray),
    Some(Fortran90),
    Some(Fortran90),
    Some(Fortran90),
    Some(Same),
    Some(IndexedBlock { in_bytes: true }),
];

const STANDARD_COMBINERS: [Combiner; 16] = [
    Named,
    Same,
    Contiguous,
    Vector { in_bytes: false },
    Vector { in_bytes: true },
    Indexed { in_bytes: false },
    Indexed { in_bytes: true },
    IndexedBlock { in_bytes: false },
    IndexedBlock { in_bytes: true },
    Struct,
    Subarray,
    Darray,
    Fortran90,
    Fortran90,
    Fortran90,
    Same,
];

/// The functions are given only handles that are known to be valid, since an error ends the job.
#[derive(Clone, Copy)]
pub struct DatatypeQueries {
    /// Where the library has the large-count forms, the others refuse some datatypes.
    is_large: bool,
    envelope: Function,
    contents: Function,
    extent: Function,
    true_extent: Function,
    name: Function,
}

/// How many arguments of each kind a constructor had.
#[derive(Clone, Copy)]
pub struct TypeEnvelope {
    pub combiner: Option<Combiner>,
    integers: usize,
    addresses: usize,
    counts: usize,
    pub datatypes: usize,
}

/// A constructor's arguments. The caller frees the derived datatypes among them.
pub struct Contents {
    pub integers: Array<i32>,
    pub addresses: Array<i64>,
    /// Empty unless a large-count constructor made it.
    pub counts: Array<i64>,
    datatypes: Array<u64>,
}

impl Contents {
    pub fn datatypes<'a>(&'a self, abi: &'a MpiAbi) -> impl Iterator<Item = u64> + 'a {
        let array = Pointer(self.datatypes.as_ptr() as usize);
        (0..self.datatypes.len()).map(move |index| abi.handle_at(array, index))
    }
}

impl DatatypeQueries {
    pub fn look_up(library: MpiLibrary) -> Option<Self> {
        let pair = |envelope, contents| library.function(envelope).zip(library.function(contents));
        let large = pair("Type_get_envelope_c", "Type_get_contents_c");
        let (envelope, contents) =
            large.or_else(|| pair("Type_get_envelope", "Type_get_contents"))?;
        Some(Self {
            is_large: large.is_some(),
            envelope,
            contents,
            extent: library.function("Type_get_extent")?,
            true_extent: library.function("Type_get_true_extent")?,
            name: library.function("Type_get_name")?,
        })
    }

    pub fn envelope(&self, abi: &MpiAbi, datatype: u64) -> Option<TypeEnvelope> {
        // An `int` fills the low half of a word.
        let mut words = [0usize; 5];
        let [a, b, c, d, e] = words.each_mut().map(|word| &raw mut *word as usize);
        let code = match self.is_large {
            true => self.envelope.call([datatype as usize, a, b, c, d, e]),
            false => self.envelope.call([datatype as usize, a, b, d, e]),
        };
        let [integers, addresses, counts, datatypes, number] = words;
        let classic = |first| *CLASSIC_COMBINERS.get(number.checked_sub(first)?)?;
        let combiner = match abi.family {
            AbiFamily::OpenMpi => classic(0),
            AbiFamily::Mpich => classic(1),
            AbiFamily::Standard => (STANDARD_COMBINERS)
                .get(number.wrapping_sub(standard::COMBINER_NAMED))
                .copied(),
        };
        (code == 0).then_some(TypeEnvelope {
            combiner,
            integers,
            addresses,
            counts,
            datatypes,
        })
    }

    /// None if there are more than `limit` arguments.
    pub fn contents(&self, datatype: u64, sizes: TypeEnvelope, limit: usize) -> Option<Contents> {
        let (a, b, c, d) = (
            sizes.integers,
            sizes.addresses,
            sizes.counts,
            sizes.datatypes,
        );
        ([a, b, c, d].into_iter().fold(0, usize::saturating_add) <= limit).then_some(())?;
        let mut contents = Contents {
            integers: Array::zeros(a)?,
            addresses: Array::zeros(b)?,
            counts: Array::zeros(c)?,
            datatypes: Array::zeros(d)?,
        };
        let [e, f, g, h] = [
            contents.integers.as_mut_ptr() as usize,
            contents.addresses.as_mut_ptr() as usize,
            contents.counts.as_mut_ptr() as usize,
            contents.datatypes.as_mut_ptr() as usize,
        ];
        let handle = datatype as usize;
        let code = match self.is_large {
            true => (self.contents).call_long(&[handle, a, b, c, d, e, f, g, h]),
            false => self.contents.call([handle, a, b, d, e, f, h]),
        };
        (code == 0).then_some(contents)
    }

    /// The step from one element to the next.
    pub fn extent(&self, datatype: u64) -> Option<i64> {
        Some(Self::bounds(self.extent, datatype)?[1])
    }

    /// Where its data begins, and how far that reaches.
    pub fn true_bounds(&self, datatype: u64) -> Option<[i64; 2]> {
        Self::bounds(self.true_extent, datatype)
    }

    fn bounds(function: Function, datatype: u64) -> Option<[i64; 2]> {
        let mut bounds = [0i64; 2];
        let out = bounds.as_mut_ptr() as usize;
        (function.call([datatype as usize, out, out + 8]) == 0).then_some(bounds)
    }

    pub fn name<'a>(&self, datatype: u64, buffer: &'a mut [u8; MAX_NAME_BYTES]) -> Option<&'a str> {
        let mut length = 0i32;
        let (text, out) = (buffer.as_mut_ptr() as usize, &raw mut length as usize);
        (self.name.call([datatype as usize, text, out]) == 0).then_some(())?;
        str::from_utf8(buffer.get(..length as usize)?).ok()
    }
}

impl MpiAbi {
    /// Takes the loader's lock.
    pub fn is_predefined_datatype(&self, handle: u64) -> bool {
        match self.family {
            _ if handle == self.null_datatype => false,
            AbiFamily::Mpich => handle >> 24 == 0x4c || MPICH_PAIRS.contains(&handle),
            AbiFamily::OpenMpi => sys::module_of(handle as usize).is_some(),
            AbiFamily::Standard => {
                handle.wrapping_sub(standard::DATATYPE_NULL) < standard::DATATYPES as u64
            }
        }
    }

    pub fn free_datatype(&self, mut handle: u64) {
        self.function(Query::FreeType)
            .call([&raw mut handle as usize]);
    }
}
