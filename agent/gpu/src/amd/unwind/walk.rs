//! Following a wave's frames. A register is looked for only when a rule needs it.

use std::rc::Rc;

use super::expression::{self, Location, Storage};
use super::rows::{Cfa, Rule, UnwindRow};

/// s32. No rule restores it: the caller's value is the callee's base.
pub const STACK_POINTER: u64 = 64;
/// For finding one caller, which takes about ten at a depth of two. It bounds the recursion too.
const MAX_STEPS: u32 = 2000;

/// Registers and address spaces go by their DWARF numbers.
pub trait WaveStorage {
    fn register(&self, number: u64, offset: u64, buffer: &mut [u8]) -> Option<()>;
    fn memory(&self, space: u64, address: u64, buffer: &mut [u8]) -> Option<()>;
}

#[derive(Debug, PartialEq)]
pub enum Caller {
    ReturnsTo(u64),
    /// The frame is the kernel's.
    Nobody,
    Unknown,
}

pub struct FrameWalk<'a> {
    wave: &'a dyn WaveStorage,
    /// Innermost first, each with its base once that is known.
    frames: Vec<(Rc<UnwindRow>, Option<Location>)>,
    steps: u32,
}

impl<'a> FrameWalk<'a> {
    pub fn new(wave: &'a dyn WaveStorage) -> Self {
        Self {
            wave,
            frames: Vec::new(),
            steps: 0,
        }
    }

    /// Leaves the outermost frame so far, to which `row` applies.
    pub fn leave(&mut self, row: Rc<UnwindRow>) -> Caller {
        let register = row.return_register;
        if matches!(row.rules.get(&register), Some(Rule::Undefined)) {
            return Caller::Nobody;
        }
        self.frames.push((row, None));
        self.steps = 0;
        let address = self.number(&Location::register(self.frames.len(), register), 8);
        address.map_or(Caller::Unknown, Caller::ReturnsTo)
    }

    pub(super) fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps <= MAX_STEPS).then_some(())
    }

    pub(super) fn number(&mut self, at: &Location, size: u8) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(at, bytes.get_mut(..size.into())?)?;
        Some(u64::from_le_bytes(bytes))
    }

    /// A place in memory, taken as a number.
    pub(super) fn address(&mut self, at: &Location) -> Option<u64> {
        match at.storage {
            Storage::Memory(_) => Some(at.offset),
            Storage::Base(frame) => {
                self.step()?;
                let base = self.base(frame)?.plus(at.offset);
                self.address(&base)
            }
            _ => None,
        }
    }

    /// The place in `space` that a register points to.
    pub(super) fn pointed_to(
        &mut self,
        frame: usize,
        register: u64,
        space: u64,
    ) -> Option<Location> {
        // Only the global and generic spaces have 64-bit addresses.
        let size = if space <= 1 { 8 } else { 4 };
        let address = self.number(&Location::register(frame, register), size)?;
        Some(Location::from(Storage::Memory(space)).plus(address))
    }

    fn read(&mut self, at: &Location, buffer: &mut [u8]) -> Option<()> {
        self.step()?;
        let inner = match at.storage {
            Storage::Undefined => return None,
            Storage::Memory(space) => return self.wave.memory(space, at.offset, buffer),
            Storage::Register { frame: 0, number } => {
                return self.wave.register(number, at.offset, buffer);
            }
            Storage::Literal(value) => {
                let bytes = value.to_le_bytes();
                buffer.copy_from_slice(bytes.get(at.offset as usize..)?.get(..buffer.len())?);
                return Some(());
            }
            Storage::Pieces(ref pieces) => return self.read_pieces(pieces, at.offset, buffer),
            Storage::Register { frame, number } => self.saved_by(frame - 1, number)?,
            Storage::Base(frame) => self.base(frame)?,
        };
        self.read(&inner.plus(at.offset), buffer)
    }

    fn read_pieces(
        &mut self,
        pieces: &[(Location, u64)],
        mut skip: u64,
        mut buffer: &mut [u8],
    ) -> Option<()> {
        for (piece, size) in pieces {
            let count = size.saturating_sub(skip).min(buffer.len() as u64);
            if count > 0 {
                self.read(
                    &piece.clone().plus(skip),
                    buffer.split_off_mut(..count as usize)?,
                )?;
            }
            skip = skip.saturating_sub(*size);
        }
        buffer.is_empty().then_some(())
    }

    /// Where `frame` keeps its caller's value of a register.
    fn saved_by(&mut self, frame: usize, number: u64) -> Option<Location> {
        let (row, base) = (
            Rc::clone(&self.frames.get(frame)?.0),
            Location::from(Storage::Base(frame)),
        );
        let value = match row.rules.get(&number) {
            None if number == STACK_POINTER && matches!(row.cfa, Cfa::Register { .. }) => base,
            None => return Some(Location::register(frame, number)),
            Some(Rule::Undefined) => return None,
            Some(Rule::Register(other)) => return Some(Location::register(frame, *other)),
            Some(Rule::AtOffset(offset)) => return Some(base.plus(*offset as u64)),
            Some(Rule::AtExpression(code)) => {
                return expression::evaluate(self, frame, code, Some(base));
            }
            Some(Rule::IsOffset(offset)) => base.plus(*offset as u64),
            Some(Rule::IsExpression(code)) => expression::evaluate(self, frame, code, Some(base))?,
        };
        Some(Storage::Literal(self.address(&value)?).into())
    }

    fn base(&mut self, frame: usize) -> Option<Location> {
        let (row, known) = self.frames.get(frame)?.clone();
        let base = known.or_else(|| match row.cfa {
            Cfa::Unknown => None,
            Cfa::Register {
                register,
                offset,
                space,
            } => Some(self.pointed_to(frame, register, space)?.plus(offset as u64)),
            Cfa::Expression(ref code) => expression::evaluate(self, frame, code, None),
        });
        self.frames[frame].1.clone_from(&base);
        base
    }
}

#[cfg(test)]
mod tests {
    use super::super::bytes::Bytes;
    use super::super::rows::CfiProgram;
    use super::*;

    /// Each scalar register holds its number, and each word of a wave's stack its address.
    struct Numbered;

    impl WaveStorage for Numbered {
        fn register(&self, number: u64, offset: u64, buffer: &mut [u8]) -> Option<()> {
            buffer.copy_from_slice(
                number
                    .to_le_bytes()
                    .get(offset as usize..)?
                    .get(..buffer.len())?,
            );
            Some(())
        }

        fn memory(&self, space: u64, address: u64, buffer: &mut [u8]) -> Option<()> {
            self.register(address, 0, buffer).filter(|()| space == 6)
        }
    }

    fn caller(instructions: &[u8]) -> Caller {
        let program = CfiProgram {
            start: 0,
            code_unit: 4,
            data_unit: 4,
            return_register: 16,
            common: Bytes(&[]),
            own: Bytes(instructions),
        };
        (program.row(0)).map_or(Caller::Unknown, |row| {
            FrameWalk::new(&Numbered).leave(Rc::new(row))
        })
    }

    fn with_return_address_at(expression: &[u8]) -> Vec<u8> {
        // The base is s32 times 64, in the wave's own space.
        let base = [0x0f, 9, 0x90, 64, 0x94, 4, 0x36, 0x24, 0x36, 0xe9, 2];
        [&base[..], &[0x10, 16, expression.len() as u8], expression].concat()
    }

    #[test]
    fn lanes_are_taken_from_the_stack_or_a_register_as_a_mask_says() {
        // Register 2 is the mask, so only the second half comes from the stack.
        let current = [
            0x90, 40, 0x16, 0xe9, 5, 8, 0xe9, 7, 2, 0x94, 8, 0xe9, 12, 32, 2,
        ];
        let older = [0x90, 40, 0x16, 0xe4, 8, 0xe6, 2, 0x94, 8, 0xec, 32, 2];
        for expression in [&current[..], &older] {
            let expected = Caller::ReturnsTo((64 * 64 + 8 + 4) << 32 | 40);
            assert_eq!(caller(&with_return_address_at(expression)), expected);
        }
    }

    #[test]
    fn empty_circular_and_damaged_rules_give_no_frame() {
        assert_eq!(caller(&[]), Caller::Unknown);
        assert_eq!(
            caller(&with_return_address_at(&[0xe9, 7, 16])),
            Caller::Unknown
        );
        let whole = with_return_address_at(&[0x90, 62, 0x93, 4, 0x90, 63, 0x93, 4]);
        assert_eq!(caller(&whole), Caller::ReturnsTo(63 << 32 | 62));
        for at in 0..whole.len() {
            assert_eq!(caller(&whole[..at]), Caller::Unknown);
            for byte in 0..=255 {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                caller(&damaged);
            }
        }
    }
}
