//! DWARF expressions whose stack holds locations, as far as unwind rules use them.

use std::rc::Rc;

use gimli::DwOp;
use gimli::constants::*;

use super::bytes::Bytes;
use super::walk::FrameWalk;

/// The number of an extension follows this. AMD's own compilers have added it to 0xe0 instead.
const LLVM_USER: DwOp = DwOp(0xe9);
const NOP: u64 = 1;
const FORM_ASPACE_ADDRESS: u64 = 2;
const OFFSET: u64 = 4;
const OFFSET_UCONST: u64 = 5;
const BIT_OFFSET: u64 = 6;
const CALL_FRAME_ENTRY_REG: u64 = 7;
const UNDEFINED: u64 = 8;
const ASPACE_BREGX: u64 = 9;
const PIECE_END: u64 = 10;
const SELECT_BIT_PIECE: u64 = 12;

/// A number is a location in address space 0.
#[derive(Clone)]
pub struct Location {
    pub storage: Storage,
    pub offset: u64,
}

/// Frames count from the innermost.
#[derive(Clone)]
pub enum Storage {
    Undefined,
    Literal(u64),
    Memory(u64),
    Register {
        frame: usize,
        number: u64,
    },
    Base(usize),
    /// Each with its size.
    Pieces(Rc<[(Location, u64)]>),
}

impl From<Storage> for Location {
    fn from(storage: Storage) -> Self {
        Self { storage, offset: 0 }
    }
}

impl Location {
    pub fn register(frame: usize, number: u64) -> Self {
        Storage::Register { frame, number }.into()
    }

    pub fn plus(mut self, bytes: u64) -> Self {
        self.offset = self.offset.wrapping_add(bytes);
        self
    }

    fn number(value: u64) -> Self {
        Self::from(Storage::Memory(0)).plus(value)
    }
}

struct Evaluator<'a, 'wave> {
    walk: &'a mut FrameWalk<'wave>,
    frame: usize,
    code: Bytes<'a>,
    stack: Vec<Location>,
    pieces: Vec<(Location, u64)>,
}

pub fn evaluate(
    walk: &mut FrameWalk,
    frame: usize,
    code: &[u8],
    first: Option<Location>,
) -> Option<Location> {
    let mut machine = Evaluator {
        walk,
        frame,
        code: Bytes(code),
        stack: Vec::from_iter(first),
        pieces: Vec::new(),
    };
    while let Some(operation) = machine.code.byte() {
        machine.walk.step()?;
        machine.standard(DwOp(operation))?;
    }
    match machine.pieces.is_empty() {
        true => machine.stack.pop(),
        false => Some(machine.composite()),
    }
}

impl Evaluator<'_, '_> {
    #[allow(non_upper_case_globals, reason = "DWARF's names")]
    fn standard(&mut self, operation: DwOp) -> Option<()> {
        let among =
            |first: DwOp| Some(u64::from(operation.0.checked_sub(first.0)?)).filter(|&n| n < 32);
        let result = match operation {
            DW_OP_nop => return Some(()),
            DW_OP_const1u | DW_OP_const2u | DW_OP_const4u | DW_OP_const8u => Location::number(
                self.code
                    .unsigned(1 << ((operation.0 - DW_OP_const1u.0) / 2))?,
            ),
            DW_OP_constu => Location::number(self.code.uleb()?),
            DW_OP_consts => Location::number(self.code.sleb()? as u64),
            DW_OP_regx => Location::register(self.frame, self.code.uleb()?),
            DW_OP_dup => self.stack.last()?.clone(),
            DW_OP_drop => return self.stack.pop().map(drop),
            DW_OP_swap => self.stack.remove(self.stack.len().checked_sub(2)?),
            DW_OP_plus_uconst => self.stack.pop()?.plus(self.code.uleb()?),
            DW_OP_plus => self.arithmetic(|a, b| Some(a.wrapping_add(b)))?,
            DW_OP_minus => self.arithmetic(|a, b| Some(a.wrapping_sub(b)))?,
            DW_OP_mul => self.arithmetic(|a, b| Some(a.wrapping_mul(b)))?,
            DW_OP_and => self.arithmetic(|a, b| Some(a & b))?,
            DW_OP_shl => self.arithmetic(|a, b| a.checked_shl(b.try_into().ok()?))?,
            DW_OP_shr => self.arithmetic(|a, b| a.checked_shr(b.try_into().ok()?))?,
            DW_OP_deref | DW_OP_deref_size => {
                let size = if operation == DW_OP_deref {
                    8
                } else {
                    self.code.byte()?
                };
                Location::number(self.walk.number(&self.stack.pop()?, size)?)
            }
            DW_OP_stack_value => Storage::Literal(self.pop_number()?).into(),
            DW_OP_piece => {
                let size = self.code.uleb()?;
                return self.piece(size, 0);
            }
            DW_OP_bit_piece => {
                let (size, offset) = (self.code.uleb()?, self.code.uleb()?);
                return self.piece(whole_bytes(size)?, whole_bytes(offset)?);
            }
            LLVM_USER => match self.code.uleb()? {
                NOP => return Some(()),
                number => self.extension(number)?,
            },
            DwOp(code @ 0xe1..=0xe8) => self.extension(u64::from(code - 0xe0) + 1)?,
            DwOp(code @ 0xea..=0xec) => self.extension(u64::from(code - 0xe0))?,
            _ => match among(DW_OP_lit0) {
                Some(value) => Location::number(value),
                None => Location::register(self.frame, among(DW_OP_reg0)?),
            },
        };
        self.stack.push(result);
        Some(())
    }

    fn extension(&mut self, number: u64) -> Option<Location> {
        Some(match number {
            FORM_ASPACE_ADDRESS => {
                Location::from(Storage::Memory(self.pop_number()?)).plus(self.pop_number()?)
            }
            OFFSET | OFFSET_UCONST | BIT_OFFSET => {
                let bytes = match number {
                    OFFSET => self.pop_number()?,
                    OFFSET_UCONST => self.code.uleb()?,
                    _ => whole_bytes(self.pop_number()?)?,
                };
                self.stack.pop()?.plus(bytes)
            }
            CALL_FRAME_ENTRY_REG => Location::register(self.frame + 1, self.code.uleb()?),
            UNDEFINED => Storage::Undefined.into(),
            ASPACE_BREGX => {
                let (register, offset, space) =
                    (self.code.uleb()?, self.code.sleb()?, self.pop_number()?);
                self.walk
                    .pointed_to(self.frame, register, space)?
                    .plus(offset as u64)
            }
            PIECE_END => self.composite(),
            SELECT_BIT_PIECE => {
                let (size, lanes) = (whole_bytes(self.code.uleb()?)?, self.code.uleb()?);
                let (mask, if_set, if_clear) =
                    (self.pop_number()?, self.stack.pop()?, self.stack.pop()?);
                let pieces = (0..lanes.min(64)).map(|lane| {
                    let from = if mask >> lane & 1 == 1 {
                        &if_set
                    } else {
                        &if_clear
                    };
                    (from.clone().plus(lane.wrapping_mul(size)), size)
                });
                Storage::Pieces(pieces.collect()).into()
            }
            _ => return None,
        })
    }

    fn pop_number(&mut self) -> Option<u64> {
        self.walk.address(&self.stack.pop()?)
    }

    fn arithmetic(&mut self, apply: fn(u64, u64) -> Option<u64>) -> Option<Location> {
        let (second, first) = (self.pop_number()?, self.pop_number()?);
        apply(first, second).map(Location::number)
    }

    /// Neighbouring lanes become one piece, since each read of a piece is a system call.
    fn piece(&mut self, size: u64, offset: u64) -> Option<()> {
        let piece = self.stack.pop()?.plus(offset);
        let register = |at: &Location| match at.storage {
            Storage::Register { frame, number } => Some((frame, number)),
            _ => None,
        };
        match self.pieces.last_mut() {
            Some((last, length))
                if register(last).is_some_and(|one| Some(one) == register(&piece))
                    && last.offset.checked_add(*length) == Some(piece.offset) =>
            {
                *length = length.checked_add(size)?;
            }
            _ => self.pieces.push((piece, size)),
        }
        Some(())
    }

    fn composite(&mut self) -> Location {
        Storage::Pieces(std::mem::take(&mut self.pieces).into()).into()
    }
}

fn whole_bytes(bits: u64) -> Option<u64> {
    bits.is_multiple_of(8).then_some(bits / 8)
}
