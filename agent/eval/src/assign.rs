//! What `set var` has to write, and where.

use whyhang_debuginfo::cfi::SavedRegister;

use crate::Store;
use crate::fault::{Fault, Result, refuse};
use crate::location::{Location, copy_bits, starts};
use crate::object::Object;
use crate::syntax::Node;
use crate::target::{ST0, Target};
use crate::types::Kind;

const MAX_TEXT_BYTES: usize = 1 << 20;
const NOT_STORED: &str = "The left side is not a variable, or the compiler has replaced it with \
                          a constant or a calculation here. Name a variable, or build with -O0.";

impl Target<'_> {
    pub fn stores(&self, node: &Node) -> Result<Vec<Store>> {
        let Node::Assign(combined, left, right) = node else {
            return refuse("That is no assignment. Write `set var NAME = VALUE`.");
        };
        let (left, mut right) = (self.operand(left)?, self.operand(right)?);
        left.present()?;
        if let Some(operator) = *combined {
            right = self.binary(operator, left.clone(), right)?;
        }
        let mut stores = Vec::new();
        self.assign(&left, right, &mut stores)?;
        Ok(stores)
    }

    fn assign(&self, left: &Object, right: Object, stores: &mut Vec<Store>) -> Result<()> {
        let size = left.ty.size() as usize;
        let text = |padding| match self.letters(&right)? {
            Some(mut letters) if letters.len() <= size && size <= MAX_TEXT_BYTES => {
                letters.resize(size, padding);
                Ok(letters)
            }
            Some(_) => refuse(format!(
                "The variable holds {size} characters. Give a string that fits."
            )),
            None => refuse("The variable is a string. Give one, in quotes."),
        };
        let mut bytes = match (left.ty.kind(), right.ty.kind()) {
            _ if left.ty.is_scalar() => self.bytes(&self.cast(right, &left.ty)?)?,
            (Kind::Text(_), _) => text(b' ')?,
            (Kind::Array(array), _)
                if array.element.character_width() == Some(1) && array.stride == 1 =>
            {
                text(0)?
            }
            (Kind::Record(record), _) if record.container.is_some() => {
                return refuse("That would call the container's own code. Assign to its elements.");
            }
            (Kind::Record(to), Kind::Record(from))
                if to.is_same(from) && super::returns::is_plain(to) =>
            {
                self.bytes(&right)?
            }
            _ => {
                return refuse(format!(
                    "A value of type {} cannot be set to that as a whole. Assign to its elements or members.",
                    left.ty.name(self.language)
                ));
            }
        };
        if let Some((first, count)) = left.bits {
            let (wanted, count) = (bytes, count.min(size as u64 * 8));
            bytes = self.read(&left.location, (first + count).div_ceil(8))?;
            copy_bits(&wanted, 0, &mut bytes, first, count);
        }
        self.store(&left.location, bytes, stores)
    }

    fn store(&self, location: &Location, bytes: Vec<u8>, stores: &mut Vec<Store>) -> Result<()> {
        match *location {
            Location::Memory(address) => {
                self.memory(address, bytes.len())?;
                stores.push(Store::Memory { address, bytes });
            }
            Location::Register {
                frame,
                number,
                offset,
            } => {
                stores.push(self.register_store(frame, number, offset, bytes)?);
            }
            Location::Pieces(ref pieces, offset) => {
                self.read(location, bytes.len() as u64)?;
                let wanted = u128::from(offset) * 8..(u128::from(offset) + bytes.len() as u128) * 8;
                for (start, piece) in starts(pieces) {
                    let (from, to) = (
                        start.max(wanted.start),
                        (start + u128::from(piece.bits)).min(wanted.end),
                    );
                    if from >= to {
                        continue;
                    } else if (start % 8, to % 8, piece.skipped) != (0, 0, 0) {
                        return refuse(NOT_STORED);
                    }
                    let at = |bit: u128| ((bit - wanted.start) / 8) as usize;
                    let part = bytes[at(from)..at(to)].to_vec();
                    let location = piece
                        .location
                        .part(((from - start) / 8) as i64, part.len() as u64);
                    self.store(&location, part, stores)?;
                }
            }
            Location::Nowhere(ref fault) => return Err(fault.clone()),
            Location::Computed(..) | Location::PointerTo(..) => return refuse(NOT_STORED),
        }
        Ok(())
    }

    /// An outer frame's register lies where the nearest function below it has saved it.
    fn register_store(
        &self,
        frame: usize,
        number: u16,
        offset: u64,
        bytes: Vec<u8>,
    ) -> Result<Store> {
        let unreachable = || {
            let why = "The variable is in a register that cannot be written from here. \
                       Use `finish` to get back to its frame first.";
            Fault::Said(why.to_owned())
        };
        let held = self.read(
            &Location::Register {
                frame,
                number,
                offset: 0,
            },
            offset.saturating_add(bytes.len() as u64),
        )?;
        for below in (0..frame).rev() {
            let below = self.frame(Some(below)).ok_or_else(unreachable)?;
            match below.saved(gimli::Register(number), &self.space.memory) {
                SavedRegister::At(address) => {
                    return Ok(Store::Memory {
                        address: address.wrapping_add(offset),
                        bytes,
                    });
                }
                SavedRegister::Untouched => {}
                SavedRegister::Lost => return Err(unreachable()),
            }
        }
        if !self.is_innermost(0) || number >= ST0 {
            return Err(unreachable());
        }
        Ok(Store::Register {
            number,
            bytes: [&held[..offset as usize], &bytes].concat(),
        })
    }
}
