//! Where the bytes of a value lie.

pub mod dwarf_expression;
mod entry_values;

use std::rc::Rc;

use whyhang_arrays::Array;
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::{Absence, EvalError};

use crate::error::{IN_WIDE_REGISTER, OPTIMIZED_OUT, Result};
use crate::state::RankState;

/// For one read. Larger values are read element by element.
const MAX_READ_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub enum Location {
    Memory(u64),
    Register {
        frame: usize,
        number: u16,
        offset: u64,
    },
    /// Nowhere in the process: a constant or a result, from an offset on.
    Computed(Rc<[u8]>, u64),
    /// The result of an operation on arrays, from an offset on. It is computed as it is read.
    Elementwise(Rc<Array>, u64),
    /// Spread over several places, from an offset on.
    Pieces(Rc<[Piece]>, u64),
    /// A pointer that was optimised away, into a variable that was not.
    PointerTo(Die, i64),
    Nowhere(EvalError),
}

pub struct Piece {
    pub bits: u64,
    /// The bits of `location` that come before the piece.
    pub skipped: u64,
    pub location: Location,
}

impl Location {
    pub fn computed(bytes: &[u8]) -> Self {
        Self::Computed(bytes.into(), 0)
    }

    /// The `size` bytes that lie `by` further on.
    pub fn part(&self, by: i64, size: u64) -> Self {
        let moved = |offset: &u64| offset.wrapping_add_signed(by);
        match self {
            Self::Memory(address) => Self::Memory(moved(address)),
            Self::Register {
                frame,
                number,
                offset,
            } => Self::Register {
                frame: *frame,
                number: *number,
                offset: moved(offset),
            },
            Self::Computed(bytes, offset) => Self::Computed(Rc::clone(bytes), moved(offset)),
            Self::Elementwise(array, offset) => Self::Elementwise(Rc::clone(array), moved(offset)),
            Self::Pieces(pieces, offset) => {
                let first = u128::from(moved(offset)) * 8;
                let within = starts(pieces).find(|(start, piece)| {
                    (start % 8, piece.skipped) == (0, 0)
                        && *start <= first
                        && first + u128::from(size.max(1)) * 8 <= start + u128::from(piece.bits)
                });
                within.map_or(
                    Self::Pieces(Rc::clone(pieces), moved(offset)),
                    |(start, piece)| piece.location.part(((first - start) / 8) as i64, size),
                )
            }
            Self::PointerTo(..) | Self::Nowhere(_) => self.clone(),
        }
    }

    pub fn address(&self) -> Result<u64> {
        match self {
            Self::Memory(address) => Ok(*address),
            Self::Nowhere(error) => Err(error.clone()),
            Self::Computed(..) | Self::Elementwise(..) | Self::PointerTo(..) => {
                Err(EvalError::ComputedHasNoAddress)
            }
            Self::Register { .. } | Self::Pieces(..) => Err(EvalError::RegisterHasNoAddress),
        }
    }
}

/// Each piece with the bit at which it starts.
pub fn starts(pieces: &[Piece]) -> impl Iterator<Item = (u128, &Piece)> {
    pieces.iter().scan(0, |next, piece| {
        let start = *next;
        *next += u128::from(piece.bits);
        Some((start, piece))
    })
}

pub fn read(state: &RankState, location: &Location, size: u64) -> Result<Vec<u8>> {
    if size > MAX_READ_BYTES {
        return Err(EvalError::ValueTooLarge);
    }
    let cut = |bytes: &[u8], offset: u64| {
        let part = bytes.get(offset as usize..)?.get(..size as usize)?;
        Some(part.to_vec())
    };
    match location {
        Location::Memory(address) => state.memory(*address, size as usize),
        Location::Register {
            frame,
            number,
            offset,
        } => {
            let bytes = state.register(*frame, *number)?;
            // A caller has only the low half of a vector register.
            let lack = if bytes.len() > 8 {
                IN_WIDE_REGISTER
            } else {
                OPTIMIZED_OUT
            };
            cut(&bytes, *offset).ok_or(lack)
        }
        Location::Computed(bytes, offset) => cut(bytes, *offset).ok_or(OPTIMIZED_OUT),
        Location::Elementwise(array, offset) => {
            let each = array.element().size() as u64;
            let count = (offset % each + size).div_ceil(each) as u32;
            let bytes = array.bytes(state.source, offset / each, count, array.element())?;
            cut(&bytes, offset % each).ok_or(OPTIMIZED_OUT)
        }
        Location::Pieces(pieces, offset) => join(state, pieces, *offset, size),
        Location::PointerTo(..) => Err(EvalError::Absent(Absence::SyntheticPointer)),
        Location::Nowhere(error) => Err(error.clone()),
    }
}

fn join(state: &RankState, pieces: &[Piece], offset: u64, size: u64) -> Result<Vec<u8>> {
    let (first, mut done) = (u128::from(offset) * 8, 0);
    let mut joined = vec![0; size as usize];
    for (start, piece) in starts(pieces) {
        let within = (first + u128::from(done)).saturating_sub(start);
        let count = (u128::from(piece.bits).saturating_sub(within) as u64).min(size * 8 - done);
        if count == 0 {
            continue;
        }
        let from = piece.skipped.wrapping_add(within as u64);
        let length = (from % 8 + count).div_ceil(8);
        let bytes = read(
            state,
            &piece.location.part((from / 8) as i64, length),
            length,
        )?;
        copy_bits(&bytes, from % 8, &mut joined, done, count);
        done += count;
    }
    (done == size * 8).then_some(joined).ok_or(OPTIMIZED_OUT)
}

pub fn copy_bits(source: &[u8], from: u64, destination: &mut [u8], to: u64, count: u64) {
    for (from, to) in (from..from + count).zip(to..) {
        let bit = source[(from / 8) as usize] >> (from % 8) & 1;
        let byte = &mut destination[(to / 8) as usize];
        *byte = *byte & !(1 << (to % 8)) | bit << (to % 8);
    }
}
