//! What `set var` has to write, and where.

use whyhang_debuginfo::cfi::SavedRegister;
use whyhang_model::debug::EvalError;
use whyhang_target::arch::debugging::can_write_register;

use super::Evaluator;
use crate::error::Result;
use crate::locations::{Location, copy_bits, starts};
use crate::objects::Object;
use crate::syntax::Node;
use crate::types::TypeKind;
use crate::types::records::is_plain;

const MAX_TEXT_BYTES: usize = 1 << 20;

/// What an assignment has to change. The tracer carries it out.
pub enum PendingWrite {
    Memory {
        address: u64,
        bytes: Vec<u8>,
    },
    /// A register of the thread itself, by its DWARF number; its low bytes are replaced.
    Register {
        number: u16,
        bytes: Vec<u8>,
    },
}

impl Evaluator<'_> {
    pub fn writes(&self, node: &Node) -> Result<Vec<PendingWrite>> {
        let Node::Assign(combined, left, right) = node else {
            return Err(EvalError::NotAnAssignment);
        };
        let (left, mut right) = (self.operand(left)?, self.operand(right)?);
        left.present()?;
        if let Some(operator) = *combined {
            right = self.binary(operator, left.clone(), right)?;
        }
        let mut writes = Vec::new();
        self.assign(&left, right, &mut writes)?;
        Ok(writes)
    }

    fn assign(&self, left: &Object, right: Object, writes: &mut Vec<PendingWrite>) -> Result<()> {
        let size = left.ty.size() as usize;
        let text = |padding| match self.letters(&right)? {
            Some(mut letters) if letters.len() <= size && size <= MAX_TEXT_BYTES => {
                letters.resize(size, padding);
                Ok(letters)
            }
            Some(_) => Err(EvalError::StringTooLong { capacity: size }),
            None => Err(EvalError::StringNeeded),
        };
        let mut bytes = match (left.ty.kind(), right.ty.kind()) {
            _ if left.ty.is_scalar() => self.objects.bytes(&self.cast(right, &left.ty)?)?,
            (TypeKind::Text(_), _) => text(b' ')?,
            (TypeKind::Array(array), _)
                if array.element.character_width() == Some(1) && array.stride == 1 =>
            {
                text(0)?
            }
            (TypeKind::Record(record), _) if record.container.is_some() => {
                return Err(EvalError::ContainerAssignment);
            }
            (TypeKind::Record(to), TypeKind::Record(from)) if to.is_same(from) && is_plain(to) => {
                self.objects.bytes(&right)?
            }
            _ => {
                return Err(EvalError::AggregateAssignment {
                    ty: left.ty.name(self.state.language),
                });
            }
        };
        if let Some((first, count)) = left.bits {
            let (wanted, count) = (bytes, count.min(size as u64 * 8));
            bytes = self
                .objects
                .read(&left.location, (first + count).div_ceil(8))?;
            copy_bits(&wanted, 0, &mut bytes, first, count);
        }
        self.write(&left.location, bytes, writes)
    }

    fn write(
        &self,
        location: &Location,
        bytes: Vec<u8>,
        writes: &mut Vec<PendingWrite>,
    ) -> Result<()> {
        match *location {
            Location::Memory(address) => {
                self.state.memory(address, bytes.len())?;
                writes.push(PendingWrite::Memory { address, bytes });
            }
            Location::Register {
                frame,
                number,
                offset,
            } => {
                writes.push(self.register_write(frame, number, offset, bytes)?);
            }
            Location::Pieces(ref pieces, offset) => {
                self.objects.read(location, bytes.len() as u64)?;
                let wanted = u128::from(offset) * 8..(u128::from(offset) + bytes.len() as u128) * 8;
                for (start, piece) in starts(pieces) {
                    let (from, to) = (
                        start.max(wanted.start),
                        (start + u128::from(piece.bits)).min(wanted.end),
                    );
                    if from >= to {
                        continue;
                    } else if (start % 8, to % 8, piece.skipped) != (0, 0, 0) {
                        return Err(EvalError::NotAssignable);
                    }
                    let at = |bit: u128| ((bit - wanted.start) / 8) as usize;
                    let part = bytes[at(from)..at(to)].to_vec();
                    let location = piece
                        .location
                        .part(((from - start) / 8) as i64, part.len() as u64);
                    self.write(&location, part, writes)?;
                }
            }
            Location::Nowhere(ref error) => return Err(error.clone()),
            Location::Computed(..) | Location::Elementwise(..) | Location::PointerTo(..) => {
                return Err(EvalError::NotAssignable);
            }
        }
        Ok(())
    }

    /// An outer frame's register lies where the nearest function below it has saved it.
    fn register_write(
        &self,
        frame: usize,
        number: u16,
        offset: u64,
        bytes: Vec<u8>,
    ) -> Result<PendingWrite> {
        let held = self.objects.read(
            &Location::Register {
                frame,
                number,
                offset: 0,
            },
            offset.saturating_add(bytes.len() as u64),
        )?;
        for below in (0..frame).rev() {
            let below = self
                .state
                .frame(Some(below))
                .ok_or(EvalError::RegisterNotWritable)?;
            match below.saved(gimli::Register(number), &self.state.space.memory) {
                SavedRegister::At(address) => {
                    return Ok(PendingWrite::Memory {
                        address: address.wrapping_add(offset),
                        bytes,
                    });
                }
                SavedRegister::Untouched => {}
                SavedRegister::Lost => return Err(EvalError::RegisterNotWritable),
            }
        }
        if !self.state.is_innermost(0) || !can_write_register(number) {
            return Err(EvalError::RegisterNotWritable);
        }
        Ok(PendingWrite::Register {
            number,
            bytes: [&held[..offset as usize], &bytes].concat(),
        })
    }
}
